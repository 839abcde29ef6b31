//! The client's connection. Each direction has a thread, so a slow client never stalls the relay.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc;
use std::thread;

use protocol::link::MAX_REQUEST_BYTES;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::message::{self, INVALID_REQUEST, Malformed, Message};

/// The longest line accepted from the client. It leaves room for the relay to swap in a longer id.
const MAX_LINE_BYTES: usize = MAX_REQUEST_BYTES - 64;
/// The most JSON values in one message, since a worker needs some 300 bytes of memory to parse even
/// a two-byte value. The limit is more than a stored run can hold.
const MOST_VALUES: usize = 2_500_000;

/// Passes each line of stdin to `deliver`, and `None` at the end.
pub fn read(deliver: impl Fn(Option<Result<Message, Malformed>>) + Send + 'static) {
    thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        while let Some(message) = next(&mut stdin, MAX_LINE_BYTES) {
            deliver(Some(message));
        }
        deliver(None);
    });
}

/// Writes lines to stdout. The receiver resolves when the sender is dropped and all is written,
/// or when the client stops listening.
pub fn write() -> (mpsc::Sender<String>, oneshot::Receiver<()>) {
    // Unbounded, as a client may send all its requests before it reads any answer.
    let (sender, lines) = mpsc::channel::<String>();
    let (done, ended) = oneshot::channel();
    thread::spawn(move || {
        let mut stdout = io::stdout().lock();
        let _ = lines.iter().try_for_each(|line| stdout.write_all(line.as_bytes()));
        let _ = done.send(());
    });
    (sender, ended)
}

fn next(input: &mut impl BufRead, limit: usize) -> Option<Result<Message, Malformed>> {
    loop {
        let mut line = Vec::new();
        if input.take(limit as u64).read_until(b'\n', &mut line).ok()? == 0 {
            return None;
        }
        if line.len() == limit && !line.ends_with(b"\n") {
            return Some(Err(Malformed {
                id: id_of_long_line(line.as_slice().chain(RestOfLine { input, ended: false })),
                code: INVALID_REQUEST,
                problem: format!("a message may be at most {} MiB", MAX_REQUEST_BYTES >> 20),
            }));
        }
        if line.len() > MOST_VALUES && count_values(&line) > MOST_VALUES {
            return Some(Err(Malformed {
                id: id_of_long_line(line.as_slice()),
                code: INVALID_REQUEST,
                problem: format!("a message may hold at most {MOST_VALUES} values"),
            }));
        }
        if !line.trim_ascii().is_empty() {
            return Some(Message::parse(&line));
        }
    }
}

fn count_values(json: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut count) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Finds the `id` of an oversized request. It streams the whole line without keeping it, since some
/// clients write the id last.
fn id_of_long_line(line: impl Read) -> Value {
    #[derive(Deserialize)]
    struct Envelope {
        id: Value,
    }
    let mut line = BufReader::new(line);
    let envelope = serde_json::from_reader::<_, Envelope>(&mut line);
    let _ = io::copy(&mut line, &mut io::sink());
    envelope.ok().map(|envelope| envelope.id).filter(message::is_id).unwrap_or_default()
}

struct RestOfLine<'a, R> {
    input: &'a mut R,
    ended: bool,
}

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ended {
            return Ok(0);
        }
        let mut part = Vec::new();
        self.input.take(buffer.len() as u64).read_until(b'\n', &mut part)?;
        self.ended = part.ends_with(b"\n");
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_refused_by_its_id_and_the_next_is_read() {
        let long = "x".repeat(50_000);
        let input = format!(
            "{{\"params\":{{\"id\":1,\"code\":\"{long}\"}},\"id\":2}}\n{long}\n\r\n\
             {{\"jsonrpc\":\"2.0\",\"method\":\"last\"}}"
        );
        let mut input = input.as_bytes();
        assert_eq!(next(&mut input, 100).unwrap().unwrap_err().id, 2);
        assert_eq!(next(&mut input, 100).unwrap().unwrap_err().id, Value::Null);
        assert!(matches!(next(&mut input, 100), Some(Ok(Message::Notification(_)))));
        assert!(next(&mut input, 100).is_none());
    }
}
