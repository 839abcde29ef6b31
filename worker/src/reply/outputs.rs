//! A run's output as Jupyter output objects, cut to the room in a reply.

use base::Result;
use notebook::terminal;
use runs::{Message, Stream, Transcript};
use serde_json::{Value, json};

use super::gallery::{Gallery, load};
use super::layout::{FRAMING, Item, What, lay_out};
use super::{Room, excerpt, shrink};

const TRUNCATED: &str = "[colab-mcp: output truncated]";

#[derive(Default)]
pub struct Outputs {
    pub list: Vec<Value>,
    pub gallery: Gallery,
    /// Where in the run's text the first thing that was left out begins.
    pub cut_at: Option<u64>,
}

/// The outputs from text offset `from` on: the start, the end and any error.
pub fn outputs(transcript: &Transcript, from: u64, room: Room) -> Result<Outputs> {
    let layout = lay_out(transcript, from, room)?;
    let mut outputs = Outputs::default();
    outputs.list.resize(layout.items.len(), Value::Null);
    // The error goes first, with up to half the room. Then the small stay whole,
    // and the large share what is left.
    let mut order: Vec<(usize, &Item)> = layout.items.iter().enumerate().collect();
    let is_error = |item: &Item| matches!(&item.what, What::Message(it) if it.kind == "error");
    order.sort_by_key(|(_, item)| (!is_error(item), item.text.end - item.text.start));
    let (mut left, count) = (room.less_framing(2 * FRAMING), order.len());
    for (done, (index, item)) in order.into_iter().enumerate() {
        let others = count - done - 1;
        let share = match is_error(item) && others > 0 {
            true => left.less_framing(others * FRAMING).bytes() / 2,
            false => left.bytes() / (others + 1),
        };
        let share = left.resized(share);
        let output = match &item.what {
            What::Stream(name) => {
                let mut output =
                    stream(*name, &outputs.excerpt(transcript, item, share.less_framing(FRAMING))?);
                if name.is_none() {
                    output["includes_stderr"] = true.into();
                }
                output
            }
            What::Message(message) => outputs.message(transcript, item, message, share)?,
        };
        // A caller's limit counts only what is shown.
        let shown = ["text", "data"].iter().find_map(|key| output.get(key));
        left = left.less(room.size(shown.filter(|_| !room.is_default()).unwrap_or(&output)));
        left = left.less_framing(1);
        outputs.list[index] = output;
    }

    if let Some(gap) = layout.gap {
        let mark =
            format!("[colab-mcp: {} outputs left out, from offset {}]\n", gap.count, gap.offset);
        outputs.list.insert(gap.before_item, stream(Some(Stream::Stderr), &mark));
        outputs.cut(gap.offset);
    }
    if outputs.cut_at.is_some() {
        outputs.list.push(stream(Some(Stream::Stderr), TRUNCATED));
    }
    Ok(outputs)
}

fn stream(name: Option<Stream>, text: &str) -> Value {
    json!({"output_type": "stream", "name": name.unwrap_or(Stream::Stdout).name(), "text": text})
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

    fn message(
        &mut self,
        transcript: &Transcript,
        item: &Item,
        message: &Message,
        room: Room,
    ) -> Result<Value> {
        let mut content = load(transcript, message)?;
        if !content.is_object() {
            let text = self.excerpt(transcript, item, room)?;
            content = json!({"data": {"text/plain": text}, "traceback": [text]});
        }
        let mut output = json!({"output_type": message.kind});
        let (key, mut body): (_, Value) = if message.kind == "error" {
            let shown = |value: &Value| terminal::render(value.as_str().unwrap_or_default());
            output["ename"] = shown(&content["ename"]).into();
            output["evalue"] = shown(&content["evalue"]).into();
            shrink(&mut output["evalue"], room.resized(room.bytes() / 4));
            (
                "traceback",
                content["traceback"].as_array().into_iter().flatten().map(shown).collect(),
            )
        } else {
            let bundle = &content["data"];
            if let Some(picture) = self.gallery.add(transcript, (message, item.text.start), bundle)
            {
                output["picture"] = picture;
            }
            output["metadata"] = json!({});
            if message.kind == "execute_result" {
                output["execution_count"] = content["execution_count"].clone();
            }
            let text = bundle.as_object().and_then(|bundle| notebook::readable(bundle).text);
            ("data", text.into_iter().map(|(mime, text)| (mime, terminal::render(&text))).collect())
        };
        output[key] = Value::Null;
        if shrink(&mut body, room.less_framing(room.size(&output))) {
            self.cut(item.text.start);
        }
        output[key] = body;
        Ok(output)
    }
}
