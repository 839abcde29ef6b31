//! What rich outputs hold besides text: each saved as a file, and a few pictures
//! shown as image blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base::{Result, files};
use notebook::{WIDGET_VIEW, terminal};
use runs::{Message, Transcript};
use serde_json::{Value, json};

use super::Image;
use super::picture::{Picture, decode_base64};

pub const MOST_IMAGES: usize = 4;
pub const LONGEST_SIDE: u32 = 1568;
/// A larger message is shown by its plain text, without being loaded.
const LARGEST_LOADED: u64 = 16 << 20;
/// In base64, as many as a reply shows must stay within a client's 16 MiB line.
const LARGEST_ORIGINAL: usize = 3_000_000;

/// How pictures are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Within(u32),
    Original,
}

#[derive(Default)]
pub struct Gallery {
    /// The last few pictures, by their place among the outputs.
    pictures: BTreeMap<u64, Picture>,
    places_given: u64,
    /// As in a notebook's `metadata.widgets`.
    widgets: Option<Value>,
}

/// A MIME bundle as a reply shows it.
#[derive(Default)]
pub struct Shown {
    /// The type that it came from, and the text.
    pub text: Option<(String, String)>,
    pub picture: Option<Value>,
    pub file: Option<Value>,
}

/// A message's content, or null if it is too large or cannot be understood.
pub fn load(transcript: &Transcript, message: &Message) -> Result<Value> {
    if message.size() > LARGEST_LOADED { Ok(Value::Null) } else { transcript.content(message) }
}

impl Gallery {
    /// For the outputs of a notebook with this `metadata.widgets`.
    pub fn with_widgets(widgets: Option<Value>) -> Self {
        Self { widgets, ..Self::default() }
    }

    /// The first of `count` places, which come after all that were given before.
    pub(super) fn places(&mut self, count: usize) -> u64 {
        self.places_given += count as u64;
        self.places_given - count as u64
    }

    /// Shows the bundle of a run's message.
    pub fn add_message(
        &mut self,
        transcript: &Transcript,
        (message, place): (&Message, u64),
        bundle: &Value,
    ) -> Shown {
        self.add(place, bundle, |extension, _| transcript.path_for(message, extension))
    }

    /// Shows a bundle, saving its picture or file where `path` says for an
    /// extension and a content.
    pub(super) fn add(
        &mut self,
        place: u64,
        bundle: &Value,
        path: impl Fn(&str, &[u8]) -> PathBuf,
    ) -> Shown {
        let Some(readable) = bundle.as_object().map(notebook::readable) else {
            return Shown::default();
        };
        let save = |extension: &str, content: &[u8]| match path(extension, content) {
            path if path.exists() => Ok(path),
            path => files::check_room(&path, content.len() as u64)
                .and_then(|()| files::write_private(&path, content))
                .map(|()| path),
        };
        let or_error = |described: Result<Value>| {
            described.unwrap_or_else(|error| json!({"error": error.message()}))
        };
        let widget = self.widgets.as_ref().and_then(|all| notebook::widget_text(bundle, all));
        let text = widget.map(|text| (WIDGET_VIEW.to_owned(), text)).or(readable.text);
        let mut shown = Shown {
            text: text.map(|(mime, text)| (mime, terminal::render(&text))),
            ..Shown::default()
        };
        if let Some((mime, base64)) = readable.picture {
            let described = Picture::decode(mime, &base64).and_then(|picture| {
                let path = save(picture.extension(), &picture.original)?;
                let mut described =
                    json!({"path": path, "width": picture.width, "height": picture.height});
                if let Some(obstacle) = picture.obstacle() {
                    described["error"] = obstacle.message().into();
                }
                self.pictures.insert(place, picture);
                if self.pictures.len() > MOST_IMAGES {
                    self.pictures.pop_first();
                }
                Ok(described)
            });
            shown.picture = Some(or_error(described));
        } else if let Some(file) = readable.file {
            let content = match file.is_base64 {
                true => decode_base64(&file.mime, &file.content),
                false => Ok(file.content.clone().into_bytes()),
            };
            let described = content.and_then(|content| {
                let path = save(file.extension(), &content)?;
                Ok(json!({"path": path, "mime_type": file.mime, "bytes": content.len()}))
            });
            // A model cannot look at an SVG, but to a person it is a picture.
            let is_picture = file.mime.starts_with("image/");
            *(if is_picture { &mut shown.picture } else { &mut shown.file }) =
                Some(or_error(described));
        }
        shown
    }

    /// Forgets the pictures from this place on.
    pub(super) fn truncate(&mut self, place: u64) {
        self.pictures.split_off(&place);
    }

    pub fn images(&self) -> Vec<Image> {
        self.images_of(Size::Within(LONGEST_SIDE))
    }

    pub fn images_of(&self, size: Size) -> Vec<Image> {
        let image = |picture: &Picture| match size {
            Size::Original if picture.original.len() <= LARGEST_ORIGINAL => Ok(picture.untouched()),
            Size::Original => picture.fitted(u32::MAX),
            Size::Within(side) => picture.fitted(side),
        };
        self.pictures.values().filter_map(|picture| image(picture).ok()).collect()
    }
}
