//! The pictures and files in rich cell outputs. Each is saved to disk, and a few pictures are also
//! sent in the reply as image blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base::{Result, files};
use notebook::{WIDGET_VIEW, terminal};
use runs::{Message, Transcript};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use serde_with_macros::skip_serializing_none;

use super::Image;
use super::picture::{Picture, decode_base64};

pub const MOST_IMAGES: usize = 4;
pub const LONGEST_SIDE: u32 = 1568;
/// The largest Jupyter message that is parsed whole, as parsed JSON can take many times its size.
/// From a larger message only the string values are read.
const LARGEST_PARSED: u64 = 16 << 20;
/// The largest Jupyter message that is loaded at all. For a larger message, a reply shows only its
/// plain text and a note.
const LARGEST_LOADED: u64 = 64 << 20;
/// The longest `text/plain` value kept from a large message. A longer value is skipped, and is read
/// page by page from the run's text output instead.
const LONGEST_CAPTION: usize = 64 << 10;
/// The most bytes in a picture that is sent unchanged. All of a reply's pictures, in base64, must
/// fit a client's limit of 16 MiB per message.
const LARGEST_ORIGINAL: usize = 3_000_000;

/// The size at which a reply sends pictures: scaled to a longest side in pixels, or unscaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Within(u32),
    Original,
}

#[derive(Default)]
pub struct Gallery {
    /// The last few pictures, keyed by the position of the output that each came from.
    pictures: BTreeMap<u64, Picture>,
    places_given: u64,
    /// The saved state of Jupyter widgets, in the format of a notebook's `metadata.widgets`.
    widgets: Option<Value>,
}

/// A MIME bundle as a reply shows it.
#[derive(Default)]
pub struct Shown {
    /// The MIME type that the text came from, and the text.
    pub text: Option<(String, String)>,
    pub picture: Option<Attachment>,
    pub file: Option<Attachment>,
}

/// An output's picture or file as it was saved, or the reason that it was not.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Attachment {
    path: Option<PathBuf>,
    width: Option<u32>,
    height: Option<u32>,
    mime_type: Option<String>,
    bytes: Option<usize>,
    error: Option<String>,
    /// The output's byte offset in the run's text. Set only in replies that page through that text.
    pub(super) offset: Option<u64>,
}

impl Attachment {
    fn failed(error: &str) -> Self {
        Self { error: Some(error.to_owned()), ..Self::default() }
    }
}

/// Loads a Jupyter message's content. Returns null if it is too large or cannot be parsed.
pub fn load(transcript: &Transcript, message: &Message) -> Result<Value> {
    match message.size() {
        size if size <= LARGEST_PARSED => transcript.content(message),
        size if size <= LARGEST_LOADED => {
            Ok(strings_of(&transcript.json(message)?).unwrap_or_default())
        }
        _ => Ok(Value::Null),
    }
}

/// Parses only the MIME forms of a message that are single strings, such as a picture or HTML.
fn strings_of(json: &[u8]) -> Option<Value> {
    #[derive(Deserialize)]
    struct Content<'a> {
        #[serde(borrow)]
        data: BTreeMap<String, &'a RawValue>,
        execution_count: Option<u64>,
    }
    let Content { data, execution_count } = serde_json::from_slice(json).ok()?;
    let mut strings = Map::new();
    for (mime, raw) in data {
        let is_long_text = mime == "text/plain" && raw.get().len() > LONGEST_CAPTION;
        if !is_long_text
            && !mime.ends_with("json")
            && let Ok(text) = serde_json::from_str(raw.get())
        {
            strings.insert(mime, Value::String(text));
        }
    }
    if strings.keys().all(|mime| mime == "text/plain") {
        return None;
    }
    let mut content = json!({"execution_count": execution_count});
    content["data"] = strings.into();
    Some(content)
}

impl Gallery {
    /// Creates a gallery for a notebook's outputs, given the notebook's `metadata.widgets`.
    pub fn with_widgets(widgets: Option<Value>) -> Self {
        Self { widgets, ..Self::default() }
    }

    /// Reserves `count` new output positions, and returns the first.
    pub(super) fn places(&mut self, count: usize) -> u64 {
        self.places_given += count as u64;
        self.places_given - count as u64
    }

    /// Converts the MIME bundle of a run's Jupyter message for a reply, saving its picture or file.
    pub fn add_message(
        &mut self,
        transcript: &Transcript,
        (message, place): (&Message, u64),
        bundle: &Value,
    ) -> Shown {
        let mut shown =
            self.add(place, bundle, |extension, _| transcript.path_for(message, extension));
        if message.size() > LARGEST_PARSED && shown.picture.is_none() && shown.file.is_none() {
            let note = format!(
                "This output is {} MiB, so only its text is shown. Draw it smaller, or save it on \
                the runtime and download it with colab_files.",
                message.size() >> 20
            );
            shown.file = Some(Attachment::failed(&note));
        }
        shown
    }

    /// Converts a MIME bundle for a reply, saving its picture or file. `path` chooses where to save
    /// it, given its extension and content.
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
        let or_error = |described: Result<Attachment>| {
            described.unwrap_or_else(|error| Attachment::failed(error.message()))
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
                let described = Attachment {
                    path: Some(path),
                    width: Some(picture.width),
                    height: Some(picture.height),
                    error: picture.obstacle().map(|obstacle| obstacle.message().to_owned()),
                    ..Attachment::default()
                };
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
                Ok(Attachment {
                    path: Some(path),
                    mime_type: Some(file.mime.clone()),
                    bytes: Some(content.len()),
                    ..Attachment::default()
                })
            });
            // A model cannot view an SVG, so it is only saved as a file, but it is listed as a
            // picture.
            let is_picture = file.mime.starts_with("image/");
            *(if is_picture { &mut shown.picture } else { &mut shown.file }) =
                Some(or_error(described));
        }
        shown
    }

    /// Drops the pictures of the outputs at position `place` and later.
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
