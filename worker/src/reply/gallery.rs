//! A run's pictures: each saved as a file, and a few shown as image blocks.

use std::collections::BTreeMap;

use base::{Result, files};
use runs::{Message, Transcript};
use serde_json::{Value, json};

use super::Image;
use super::picture::Picture;

pub const MOST_IMAGES: usize = 4;
const LONGEST_SIDE: u32 = 1568;
/// A larger message is shown by its plain text, without being loaded.
const LARGEST_LOADED: u64 = 16 << 20;
const SVG: &str = "image/svg+xml";

/// The last few pictures, by their place in the run.
#[derive(Default)]
pub struct Gallery(BTreeMap<u64, Picture>);

/// A message's content, or null if it is too large or cannot be understood.
pub fn load(transcript: &Transcript, message: &Message) -> Result<Value> {
    if message.size() > LARGEST_LOADED { Ok(Value::Null) } else { transcript.content(message) }
}

impl Gallery {
    /// Saves the picture in a MIME bundle, if there is one, and describes it.
    pub fn add(
        &mut self,
        transcript: &Transcript,
        (message, offset): (&Message, u64),
        bundle: &Value,
    ) -> Option<Value> {
        let save = |extension: &str, content: &[u8]| {
            let path = transcript.path_for(message, extension);
            if path.exists() {
                Ok(path)
            } else {
                files::write_private(&path, content).map(|()| path)
            }
        };
        let described = match notebook::readable(bundle.as_object()?).picture {
            Some((mime, base64)) => Picture::decode(mime, &base64).and_then(|picture| {
                let path = save(picture.extension(), &picture.original)?;
                let described =
                    json!({"path": path, "width": picture.width, "height": picture.height});
                self.0.insert(offset, picture);
                if self.0.len() > MOST_IMAGES {
                    self.0.pop_first();
                }
                Ok(described)
            }),
            // A model cannot look at one, but a person can.
            None => save("svg", bundle[SVG].as_str()?.as_bytes()).map(|path| json!({"path": path})),
        };
        Some(described.unwrap_or_else(|error| json!({"error": error.message()})))
    }

    pub fn images(&self) -> Vec<Image> {
        self.0.values().filter_map(|picture| picture.fitted(LONGEST_SIDE).ok()).collect()
    }
}
