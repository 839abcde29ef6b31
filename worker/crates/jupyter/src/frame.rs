//! Jupyter messages as they travel on a WebSocket with no subprotocol: as JSON text or, if they
//! have buffers, as a binary frame holding a part count, the parts' offsets and the parts.

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message as Frame;

/// The most parts accepted in a binary frame. Our agent sends only one buffer, and the limit guards
/// memory: an empty part takes eight times its size on the wire.
const MOST_PARTS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    #[default]
    Shell,
    Iopub,
    Control,
    Stdin,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub channel: Channel,
    pub id: String,
    pub kind: String,
    /// The id of the request that this answers, if any.
    pub parent: Option<String>,
    pub metadata: Value,
    pub content: Value,
    pub buffers: Vec<Bytes>,
}

#[derive(Deserialize)]
struct Wire {
    #[serde(default)]
    channel: Channel,
    header: Header,
    parent_header: Option<Header>,
    #[serde(default)]
    metadata: Value,
    #[serde(default)]
    content: Value,
}

/// A message's header. Both fields are optional, as Colab sends parent headers that have no id.
#[derive(Deserialize)]
struct Header {
    msg_id: Option<String>,
    msg_type: Option<String>,
}

impl Message {
    /// A new request on the shell channel.
    pub fn request(kind: &str, content: Value) -> Self {
        let (id, kind) = (base::random_id(), kind.to_owned());
        Self { id, kind, metadata: json!({}), content, ..Self::default() }
    }

    pub(crate) fn encode(self, session: &str) -> Frame {
        let text = json!({
            "channel": self.channel,
            "header": {
                "msg_id": self.id,
                "msg_type": self.kind,
                "session": session,
                "username": "",
                "date": base::time::now(),
                "version": "5.3",
            },
            "parent_header": {},
            "metadata": self.metadata,
            "content": self.content,
        })
        .to_string();
        if self.buffers.is_empty() {
            return Frame::text(text);
        }
        let parts: Vec<Bytes> = std::iter::once(text.into()).chain(self.buffers).collect();
        let mut offset = 4 * (parts.len() + 1);
        let mut frame = BytesMut::new();
        frame.put_u32(parts.len() as u32);
        for part in &parts {
            frame.put_u32(offset as u32);
            offset += part.len();
        }
        parts.iter().for_each(|part| frame.put_slice(part));
        Frame::Binary(frame.freeze())
    }

    /// Returns `None` for a frame that is not a Jupyter message.
    pub(crate) fn decode(frame: Frame) -> Option<Self> {
        let mut parts = match frame {
            Frame::Text(text) => vec![text.into()],
            Frame::Binary(frame) => split(&frame)?,
            _ => return None,
        };
        let wire: Wire = serde_json::from_slice(parts.first()?).ok()?;
        Some(Self {
            channel: wire.channel,
            id: wire.header.msg_id.unwrap_or_default(),
            kind: wire.header.msg_type?,
            parent: wire.parent_header.and_then(|header| header.msg_id),
            metadata: wire.metadata,
            content: wire.content,
            buffers: parts.split_off(1),
        })
    }
}

fn split(frame: &Bytes) -> Option<Vec<Bytes>> {
    let word = |index: usize| {
        let bytes = frame.get(4 * index..)?.first_chunk()?;
        Some(u32::from_be_bytes(*bytes) as usize)
    };
    let count = word(0).filter(|count| *count <= MOST_PARTS)?;
    (1..=count)
        .map(|index| {
            let start = word(index)?;
            let end = if index == count { frame.len() } else { word(index + 1)? };
            (start <= end && end <= frame.len()).then(|| frame.slice(start..end))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_buffers(buffers: &[&'static [u8]]) -> Message {
        let buffers = buffers.iter().map(|buffer| Bytes::from_static(buffer)).collect();
        Message { buffers, ..Message::request("kind", json!({"é": 1})) }
    }

    #[test]
    fn decoding_undoes_encoding() {
        for message in [with_buffers(&[]), with_buffers(&[b"one", b"", b"\xff\0"])] {
            assert_eq!(Message::decode(message.clone().encode("session")), Some(message));
        }
    }

    #[test]
    fn a_frame_cut_before_its_buffers_or_with_a_wild_count_is_dropped() {
        let whole = with_buffers(&[b"tail"]).encode("session").into_data();
        for length in 0..whole.len() - b"tail".len() {
            assert_eq!(Message::decode(Frame::Binary(whole.slice(..length))), None);
        }
        assert_eq!(Message::decode(Frame::binary(vec![0xff; 64])), None);
        assert_eq!(Message::decode(Frame::binary(vec![0; 64])), None);
        assert_eq!(Message::decode(with_buffers(&[&[][..]; MOST_PARTS]).encode("session")), None);
    }

    #[test]
    fn fuzzing_finds_no_frame_that_changes_when_it_is_sent_on() {
        let seeds = [&[][..], &[&b"one"[..], b"", b"\xff\0"]].map(|buffers| {
            let message = Message { id: "id".into(), ..with_buffers(buffers) };
            // Blank out the date, so that every run starts from the same bytes.
            let mut frame = message.encode("session").into_data().to_vec();
            let date = frame.windows(7).position(|it| it == b"\"date\":").unwrap() + 8;
            frame[date..].iter_mut().take_while(|it| **it != b'"').for_each(|it| *it = b'0');
            frame
        });
        let seeds = [&seeds[0][..], &seeds[1]];
        let words = ["\0\0\0\x01", "\0\0\0\x14", "msg_type", "msg_id", "iopub"];
        fuzz::Fuzz { seeds: &seeds, words: &words, cases: 3000, bytes_per_byte: 500 }.run(
            |input| {
                let text =
                    str::from_utf8(input).ok().and_then(|it| Message::decode(Frame::text(it)));
                let Some(message) = text.or_else(|| Message::decode(Frame::binary(input.to_vec())))
                else {
                    return false;
                };
                assert!(message.buffers.iter().map(Bytes::len).sum::<usize>() < input.len());
                let again = Message::decode(message.clone().encode("session"));
                assert_eq!(again, Some(Message { parent: None, ..message }));
                true
            },
        );
    }

    #[test]
    fn a_parent_header_may_lack_an_id() {
        let text = r#"{"channel":"iopub","header":{"msg_type":"x"},"parent_header":{"a":1}}"#;
        let message = Message::decode(Frame::text(text)).unwrap();
        assert_eq!((message.kind.as_str(), message.parent), ("x", None));
    }
}
