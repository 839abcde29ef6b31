//! One cell output in a reply, whether it comes from a run's recorded output or a notebook file.
//! Outputs stay untyped JSON, as kernels and notebooks may put anything in them.

use notebook::{terminal, traceback};
use serde_json::{Value, json};

use super::gallery::Shown;
use super::layout::FRAMING;
use super::picture::Picture;
use super::{Room, shrink};

/// Adds `more`'s fields to an output, except those that are null.
pub fn add(output: &mut Value, more: Value) {
    if let (Value::Object(output), Value::Object(more)) = (output, more) {
        output.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
}

pub fn stream(name: &str, text: &str) -> Value {
    json!({"output_type": "stream", "name": name, "text": text})
}

/// Reads text that is either a string or, as in a notebook file, a list of lines.
pub fn joined(text: &Value) -> String {
    match text {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        text => text.as_str().unwrap_or_default().to_owned(),
    }
}

pub struct ShownError {
    pub output: Value,
    pub was_cut: bool,
    /// Whether library frames were left out of the error's traceback.
    pub was_folded: bool,
}

/// Renders a Jupyter error output, cut to fit `room`.
pub fn error(content: &Value, room: Room, may_fold: bool) -> ShownError {
    let shown = |value: &Value| terminal::render(&joined(value));
    let mut output = json!({"output_type": "error"});
    for key in ["ename", "evalue"] {
        output[key] = shown(&content[key]).into();
        shrink(&mut output[key], room.resized(room.bytes() / 4));
    }
    let whole: Vec<_> = content["traceback"].as_array().into_iter().flatten().map(shown).collect();
    let folded = if may_fold { traceback::fold_error(&whole) } else { None };
    let was_folded = folded.is_some();
    let (output, was_cut) = fill(output, "traceback", folded.unwrap_or(whole).into(), room);
    ShownError { output, was_cut, was_folded }
}

/// Renders an `execute_result` or `display_data` output to fit `room`, and says whether it was cut.
pub fn rich(kind: &str, content: &Value, shown: Shown, room: Room) -> (Value, bool) {
    let mut output = json!({"output_type": kind});
    add(&mut output, json!({"picture": shown.picture, "file": shown.file, "metadata": {}}));
    if kind == "execute_result" {
        output["execution_count"] = content["execution_count"].clone();
    }
    fill(output, "data", shown.text.into_iter().collect(), room)
}

fn fill(mut output: Value, key: &str, mut body: Value, room: Room) -> (Value, bool) {
    output[key] = Value::Null;
    let was_cut = shrink(&mut body, room.less_framing(room.size(&output)));
    output[key] = body;
    (output, was_cut)
}

/// Describes a non-stream output by its type, size and MIME types, without its content.
pub fn metadata(kind: &str, content: &Value, bytes: u64) -> Value {
    let bundle = content["data"].as_object();
    let picture = bundle.and_then(|bundle| notebook::readable(bundle).picture);
    let picture = picture.and_then(|(mime, base64)| Picture::decode(mime, &base64).ok());
    let mut described = json!({"output_type": kind, "bytes": bytes});
    let more = json!({
        "ename": content["ename"],
        "mime_types": bundle.map(|bundle| Vec::from_iter(bundle.keys())),
        "picture": picture.map(|it| json!({"width": it.width, "height": it.height})),
    });
    add(&mut described, more);
    described
}

pub fn stream_metadata(name: &str, bytes: u64) -> Value {
    json!({"output_type": "stream", "name": name, "bytes": bytes})
}

/// Divides `room` among outputs, and calls `show` with each one's index and share. `sizes` gives
/// whether each is an error, and its size. Errors go first and get up to half. Then small outputs
/// stay whole, and large ones share the rest.
pub fn share<E>(
    sizes: impl Iterator<Item = (bool, u64)>,
    room: Room,
    mut show: impl FnMut(usize, Room) -> Result<Value, E>,
) -> Result<Vec<Value>, E> {
    let mut order: Vec<_> = sizes.enumerate().collect();
    order.sort_by_key(|(_, (is_error, size))| (!is_error, *size));
    let mut outputs = vec![Value::Null; order.len()];
    let mut left = room.less_framing(2 * FRAMING);
    for (done, (index, (is_error, _))) in order.into_iter().enumerate() {
        let others = outputs.len() - done - 1;
        let share = match is_error && others > 0 {
            true => left.less_framing(others * FRAMING).bytes() / 2,
            false => left.bytes() / (others + 1),
        };
        let output = show(index, left.resized(share))?;
        // A size limit given by the caller counts only an output's content, not its other JSON
        // fields.
        let shown = ["text", "data"].iter().find_map(|key| output.get(key));
        left = left.less(room.size(shown.filter(|_| !room.is_default()).unwrap_or(&output)));
        left = left.less_framing(1);
        outputs[index] = output;
    }
    Ok(outputs)
}
