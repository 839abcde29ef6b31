//! Records as tools and subcommands show them, and the rules that every answer obeys: no secrets,
//! no encoded data in text, and a bounded size.
//!
//! A result is a struct whose fields are in the order that callers see. `#[skip_serializing_none]`
//! leaves out each field that is `None`, except those marked `#[serialize_always]`, which are null.
//! If two flattened structs have a field of the same name, it appears once, at the first struct's
//! position and with the last struct's value.

pub mod chunked;
mod download;
mod excerpt;
pub mod export;
mod gallery;
pub mod health;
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

use serde::{Serialize, Serializer};
use serde_with_macros::skip_serializing_none;
use std::time::Duration;

use base::{Code, Error, Result};
pub use excerpt::{excerpt, page_end, stable_end, tail_start, whole_characters};
pub use gallery::{Attachment, Gallery, LONGEST_SIDE, Size, load};
pub use layout::Scope;
pub use outputs::{Style, count_outputs, outputs};
pub use page::{displays, page};
pub use saved::Saved;
use serde_json::{Value, json};
pub use size::{Room, Shortened, shrink};

/// A picture in a reply: its MIME type, and its content in base64.
pub type Image = (&'static str, String);

/// Key-value pairs that are serialised as a JSON object, keeping their order.
pub struct Pairs<K, V>(pub Vec<(K, V)>);

impl<K: Serialize, V: Serialize> Serialize for Pairs<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// How long a call took.
#[derive(Serialize)]
pub struct Timings {
    total_seconds: f64,
}

impl Timings {
    pub fn new(elapsed: Duration) -> Self {
        Self { total_seconds: base::time::seconds(elapsed) }
    }
}

/// An error that is part of a result, and does not fail the call.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Failure {
    code: Code,
    message: String,
    /// The code of the error behind this one.
    cause: Option<Code>,
    hint: String,
}

impl Failure {
    pub fn new(error: &Error) -> Self {
        let (message, hint) = (error.message().to_owned(), error.hint().to_owned());
        Self { code: error.code(), message, cause: None, hint }
    }

    pub fn caused_by(code: Code, cause: &Error) -> Self {
        Self { code, cause: Some(cause.code()), ..Self::new(cause) }
    }
}

/// Rounds an estimate of Colab compute units to three decimal places.
fn units(amount: f64) -> f64 {
    (amount * 1000.0).round() / 1000.0
}

/// A tool's result, with its pictures. It is not masked or cut to size until it is [`Rendered`].
pub struct Reply<T> {
    pub body: T,
    images: Vec<Image>,
    bounded: bool,
}

impl<T> Reply<T> {
    /// Creates a reply with the default size limit. A struct `body` is sent as one text block. A
    /// list is sent as one text block per item, and also as `structuredContent.result`.
    pub fn new(body: T) -> Self {
        Self { body, images: Vec::new(), bounded: true }
    }

    /// Creates a reply whose body already fits `room`. If `room` is a limit that the caller gave,
    /// the default size limit is not applied.
    pub fn within(body: T, room: Room) -> Self {
        Self { bounded: room.is_default(), ..Self::new(body) }
    }

    pub fn with_images(self, images: Vec<Image>) -> Self {
        Self { images, ..self }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Reply<U> {
        Reply { body: change(self.body), images: self.images, bounded: self.bounded }
    }
}

/// A reply or an error in its final form, masked and size-limited, for an MCP client or a terminal.
pub struct Rendered {
    pub texts: Vec<String>,
    pub images: Vec<Image>,
    pub structured: Option<Value>,
    pub is_error: bool,
}

impl From<Result<Reply<Value>>> for Rendered {
    fn from(outcome: Result<Reply<Value>>) -> Self {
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
            // Send no `structuredContent` here: some clients then drop the text and the pictures.
            body => {
                Self { texts: vec![body.to_string()], structured: None, images, is_error: false }
            }
        }
    }
}

/// Returns the error as a client would get it, with secrets masked and its size limited.
pub fn safe_error(error: Error) -> Error {
    serde_json::from_value(safe(json!(error), true)).unwrap_or(error)
}

fn error_text(error: &Error) -> String {
    let Value::Object(fields) = safe(json!(error), true) else { return error.to_string() };
    let field = |name: &str| fields[name].as_str().unwrap_or_default().to_owned();
    let (message, hint) = (field("message"), field("hint"));
    protocol::tool_error::text(error.code().as_str(), &message, &hint, fields)
}

/// Masks secrets and then, if `bounded`, cuts the body to size. Masking comes first, since half a
/// secret would not be recognised.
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
