//! A bare kernel client: JSON in WebSocket text frames, with no subprotocol.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use colab_mcp_tests::{DEADLINE, Value, json};

pub struct Socket {
    stream: BufReader<TcpStream>,
    sent: u32,
}

impl Socket {
    /// Fails with the status of a refusal.
    pub fn open(url: &str, kernel: &str, token: &str) -> Result<Self, u16> {
        let host = url.trim_start_matches("http://");
        let mut stream = TcpStream::connect(host).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let session = stream.local_addr().unwrap().port();
        let request = format!(
            "GET /api/kernels/{kernel}/channels?session_id={session} HTTP/1.1\r\nHost: {host}\r\n\
             Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
             X-Colab-Runtime-Proxy-Token: {token}\r\n\r\n"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut stream = BufReader::new(stream);
        let lines = (&mut stream).lines().map(Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        match head[0].split(' ').nth(1).unwrap().parse().unwrap() {
            101 => Ok(Self { stream, sent: 0 }),
            status => Err(status),
        }
    }

    /// Returns the message's id.
    pub fn send(&mut self, channel: &str, kind: &str, content: Value) -> String {
        self.sent += 1;
        let session = self.stream.get_ref().local_addr().unwrap().port().to_string();
        let id = format!("{session}-{}", self.sent);
        let header = json!({"msg_id": id, "msg_type": kind, "session": session, "version": "5.3"});
        let message = json!({
            "channel": channel, "header": header, "parent_header": {}, "metadata": {},
            "content": content,
        });
        let text = message.to_string();
        let length = u16::try_from(text.len()).unwrap().to_be_bytes();
        // A final text frame, with a 16-bit length and a mask of zeros.
        let frame = [&[0x81, 0xfe][..], &length, &[0; 4], text.as_bytes()].concat();
        self.stream.get_mut().write_all(&frame).unwrap();
        id
    }

    pub fn start(&mut self, code: &str) -> String {
        self.send("shell", "execute_request", json!({"code": code, "silent": false}))
    }

    /// All that the cell printed, and the name of any exception.
    pub fn finish(&mut self, id: &str) -> String {
        let mut printed = String::new();
        loop {
            let message = self.receive().expect("the socket closed in mid-cell");
            let content = &message["content"];
            if message["parent_header"]["msg_id"] != id {
                continue;
            } else if content["execution_state"] == "idle" {
                return printed;
            } else if message["channel"] == "iopub" {
                printed.extend(content["text"].as_str().or(content["ename"].as_str()));
            }
        }
    }

    pub fn execute(&mut self, code: &str) -> String {
        let id = self.start(code);
        self.finish(&id)
    }

    /// The next message of this type, or `None` once the socket has closed.
    pub fn next_of(&mut self, kind: &str) -> Option<Value> {
        std::iter::from_fn(|| self.receive()).find(|message| message["header"]["msg_type"] == kind)
    }

    fn receive(&mut self) -> Option<Value> {
        let [opcode, short] = self.read(2)?[..] else { unreachable!() };
        let number =
            |bytes: Vec<u8>| bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let length = match short {
            126 => number(self.read(2)?),
            127 => number(self.read(8)?),
            _ => short.into(),
        };
        let payload = self.read(length)?;
        (opcode == 0x81).then(|| serde_json::from_slice(&payload).unwrap())
    }

    fn read(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.stream.read_exact(&mut bytes) {
            Ok(()) => Some(bytes),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("timed out"),
            Err(_) => None,
        }
    }
}
