//! A run's output as Jupyter output objects, cut to the room in a reply.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use base::{Result, files};
use notebook::terminal;
use runs::{Message, Piece, Stream, Transcript};
use serde_json::{Value, json};

use super::picture::Picture;
use super::{Image, Room, excerpt, shrink};

const TRUNCATED: &str = "[colab-mcp: output truncated]";
/// A larger message is shown by its plain text, without being loaded.
const LARGEST_LOADED: u64 = 16 << 20;
const MOST_PICTURES: usize = 4;
const PICTURE_PIXELS: u32 = 1568;
const FRAMING: usize = 110;
/// With less room than this each, outputs are left out and not cut further.
const SMALLEST_SHARE: usize = 350;

#[derive(Default)]
pub struct Outputs {
    pub list: Vec<Value>,
    pub images: Vec<Image>,
    /// Where in the run's text the first thing that was left out begins.
    pub cut_at: Option<u64>,
}

struct Item {
    what: What,
    text: Range<u64>,
}

enum What {
    Stream(Stream),
    Message(Message),
}

/// The first and the last outputs, as a front end would have them by now.
#[derive(Default)]
struct Layout {
    most: usize,
    items: VecDeque<Item>,
    /// Where the first output that was dropped from the middle began.
    gap: Option<u64>,
    clear_next: bool,
}

impl Layout {
    fn take(&mut self, piece: Piece, text: Range<u64>) {
        match piece {
            Piece::Stream(stream) if !text.is_empty() => {
                self.add(Item { what: What::Stream(stream), text })
            }
            Piece::Message(message) => match message.kind.as_str() {
                "clear_output" if message.wait => self.clear_next = true,
                "clear_output" => self.clear(),
                "update_display_data" => self.update(&message),
                _ => self.add(Item { what: What::Message(message), text }),
            },
            _ => {}
        }
    }

    fn add(&mut self, item: Item) {
        if self.clear_next {
            self.clear();
        }
        if let (Some(Item { what: What::Stream(last), text }), What::Stream(stream)) =
            (self.items.back_mut(), &item.what)
            && last == stream
            && text.end == item.text.start
        {
            text.end = item.text.end;
            return;
        }
        self.items.push_back(item);
        if self.items.len() > self.most
            && let Some(dropped) = self.items.remove(self.most / 3)
        {
            self.gap.get_or_insert(dropped.text.start);
        }
    }

    fn clear(&mut self) {
        *self = Self { most: self.most, ..Self::default() };
    }

    fn update(&mut self, update: &Message) {
        for item in &mut self.items {
            if let What::Message(shown) = &mut item.what
                && shown.display_id.is_some()
                && shown.display_id == update.display_id
            {
                let kind = std::mem::take(&mut shown.kind);
                *shown = update.clone();
                shown.kind = kind;
            }
        }
    }
}

/// The outputs from text offset `from` on: the start, the end and any error.
pub fn outputs(transcript: &Transcript, from: u64, room: Room) -> Result<Outputs> {
    let mut layout = Layout { most: (room.bytes() / SMALLEST_SHARE).max(6), ..Layout::default() };
    transcript.each(|piece, text| {
        if text.end > from || text.start >= from {
            layout.take(piece, text.start.max(from)..text.end);
        }
        Ok(())
    })?;

    let mut outputs = Outputs { cut_at: layout.gap, ..Outputs::default() };
    outputs.list.resize(layout.items.len(), Value::Null);
    // The error goes first, with up to half the room. Then the small stay whole,
    // and the large share what is left.
    let mut order: Vec<(usize, &Item)> = layout.items.iter().enumerate().collect();
    let is_error = |item: &Item| matches!(&item.what, What::Message(it) if it.kind == "error");
    order.sort_by_key(|(_, item)| (!is_error(item), item.text.end - item.text.start));
    let (mut left, count) = (room, order.len());
    let mut pictures = BTreeMap::new();
    for (done, (index, item)) in order.into_iter().enumerate() {
        let sharers = if is_error(item) { (count - done).min(2) } else { count - done };
        let share = left.resized(left.bytes() / sharers).less_framing(FRAMING);
        let (output, shown) = match &item.what {
            What::Stream(stream) => {
                let text = outputs.excerpt(transcript, item, share)?;
                let output = json!({"output_type": "stream", "name": stream.name(), "text": text});
                (output, text.len())
            }
            What::Message(message) => {
                let (output, picture) = outputs.message(transcript, item, message, share)?;
                pictures.extend(picture.map(|picture| (index, picture)));
                if pictures.len() > MOST_PICTURES {
                    pictures.pop_first();
                }
                let shown = room.size(output.get("data").unwrap_or(&output));
                (output, shown)
            }
        };
        left = left.less(if room.is_default() { room.size(&output) + 1 } else { shown });
        outputs.list[index] = output;
    }

    outputs.images.extend(pictures.values().filter_map(|it| it.fitted(PICTURE_PIXELS).ok()));
    if outputs.cut_at.is_some() {
        outputs.list.push(json!({"output_type": "stream", "name": "stderr", "text": TRUNCATED}));
    }
    Ok(outputs)
}

impl Outputs {
    fn cut(&mut self, at: u64) {
        self.cut_at = Some(self.cut_at.map_or(at, |earlier| earlier.min(at)));
    }

    fn excerpt(&mut self, transcript: &Transcript, item: &Item, room: Room) -> Result<String> {
        let excerpt = excerpt(&transcript.text(), item.text.clone(), room)?;
        excerpt.left_out.inspect(|left_out| self.cut(left_out.start));
        Ok(excerpt.text)
    }

    /// Also returns its picture, if it has one.
    fn message(
        &mut self,
        transcript: &Transcript,
        item: &Item,
        message: &Message,
        room: Room,
    ) -> Result<(Value, Option<Picture>)> {
        let mut content = match message.size() {
            ..=LARGEST_LOADED => transcript.content(message)?,
            _ => Value::Null,
        };
        if !content.is_object() {
            let text = self.excerpt(transcript, item, room)?;
            content = json!({"data": {"text/plain": text}, "traceback": [text]});
        }
        let mut output = json!({"output_type": message.kind});
        let mut saved = None;
        let (key, mut body) = if message.kind == "error" {
            let shown = |value: &Value| terminal::render(value.as_str().unwrap_or_default());
            output["ename"] = shown(&content["ename"]).into();
            output["evalue"] = shown(&content["evalue"]).into();
            shrink(&mut output["evalue"], room.resized(room.bytes() / 4));
            let lines = content["traceback"].as_array().into_iter().flatten();
            ("traceback", lines.map(shown).collect())
        } else {
            let bundle = content["data"].as_object().map(notebook::readable);
            let (picture, text) = bundle.map_or((None, None), |it| (it.picture, it.text));
            if let Some((mime, base64)) = picture {
                output["picture"] = match save(transcript, message, mime, &base64) {
                    Ok((picture, description)) => {
                        saved = Some(picture);
                        description
                    }
                    Err(error) => json!({"error": error.message()}),
                };
            }
            output["metadata"] = json!({});
            if message.kind == "execute_result" {
                output["execution_count"] = content["execution_count"].take();
            }
            (
                "data",
                text.into_iter()
                    .map(|(mime, text)| (mime, terminal::render(&text)))
                    .collect::<serde_json::Value>(),
            )
        };
        if shrink(&mut body, room.less_framing(room.size(&output))) {
            self.cut(item.text.start);
        }
        output[key] = body;
        Ok((output, saved))
    }
}

fn save(
    transcript: &Transcript,
    message: &Message,
    mime: &str,
    base64: &str,
) -> Result<(Picture, Value)> {
    let picture = Picture::decode(mime, base64)?;
    let path = transcript.path_for(message, picture.extension());
    if !path.exists() {
        files::write_private(&path, &picture.original)?;
    }
    let description = json!({"path": path, "width": picture.width, "height": picture.height});
    Ok((picture, description))
}
