//! Records as tools and subcommands show them, and the rules that every answer obeys: no secrets,
//! no encoded data in text, and a bounded size.

pub mod chunked;
mod download;
mod excerpt;
pub mod export;
mod gallery;
pub mod job;
mod layout;
pub mod notebook;
mod output;
mod outputs;
mod page;
mod picture;
pub mod process;
pub mod release;
pub mod run;
mod saved;
pub mod session;
mod size;
pub mod source;
pub mod transfer;
pub mod unreadable;

use base::{Error, Result};
pub use excerpt::{excerpt, page_end, stable_end, tail_start, whole_characters};
pub use gallery::{Gallery, LONGEST_SIDE, Size, load};
pub use layout::Scope;
pub use outputs::{Style, count_outputs, outputs};
pub use page::{displays, page};
pub use saved::Saved;
use serde_json::{Value, json};
pub use size::{Room, shrink};

/// A MIME type and base64.
pub type Image = (&'static str, String);

/// Adds `more`'s fields to an object, except those that are null.
pub fn add(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
}

/// Compute units as they are shown: estimates, to three places.
fn units(amount: f64) -> f64 {
    (amount * 1000.0).round() / 1000.0
}

pub struct Reply {
    body: Value,
    images: Vec<Image>,
    bounded: bool,
}

impl Reply {
    /// An object is one text block. An array is one for each item, and
    /// `structuredContent.result`.
    pub fn new(body: Value) -> Self {
        Self { body, images: Vec::new(), bounded: true }
    }

    /// A reply whose size was settled within `room`.
    pub fn within(body: Value, room: Room) -> Self {
        Self { bounded: room.is_default(), ..Self::new(body) }
    }

    pub fn with_images(self, images: Vec<Image>) -> Self {
        Self { images, ..self }
    }
}

/// A reply or an error as it goes out, by MCP or to a terminal.
pub struct Rendered {
    pub texts: Vec<String>,
    pub images: Vec<Image>,
    pub structured: Option<Value>,
    pub is_error: bool,
}

impl From<Result<Reply>> for Rendered {
    fn from(outcome: Result<Reply>) -> Self {
        let Reply { body, images, bounded } = match outcome {
            Ok(reply) => reply,
            Err(error) => {
                let texts = vec![error_text(&error)];
                return Self { texts, images: Vec::new(), structured: None, is_error: true };
            }
        };
        match safe(body, bounded) {
            Value::Array(items) => Self {
                texts: items.iter().map(Value::to_string).collect(),
                structured: Some(json!({"result": items})),
                images,
                is_error: false,
            },
            // Given structured content, some clients drop the text and the pictures.
            body => {
                Self { texts: vec![body.to_string()], structured: None, images, is_error: false }
            }
        }
    }
}

fn error_text(error: &Error) -> String {
    let Value::Object(fields) = safe(json!(error), true) else { return error.to_string() };
    let field = |name: &str| fields[name].as_str().unwrap_or_default().to_owned();
    let (message, hint) = (field("message"), field("hint"));
    protocol::tool_error::text(error.code().as_str(), &message, &hint, fields)
}

/// Masks before it cuts, since half a secret would not be recognised.
fn safe(mut body: Value, bounded: bool) -> Value {
    scrub(&mut body);
    if bounded {
        shrink(&mut body, Room::WHOLE_REPLY);
    }
    body
}

pub fn scrub(value: &mut Value) {
    match value {
        Value::String(text) => *text = base::secret::scrub(text),
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => fields.values_mut().for_each(scrub),
        _ => {}
    }
}
