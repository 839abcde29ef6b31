//! Summarizes a Plotly, Vega or GeoJSON specification, dropping its styling and most of its data.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::mime;

const KINDS: [&str; 3] =
    ["application/vnd.plotly.", "application/vnd.vega", "application/geo+json"];
/// Keys that are dropped: they only style a chart, and are often larger than its data.
const STYLING: [&str; 4] = ["template", "config", "$schema", "hovertemplate"];
const LONGEST_LIST: usize = 12;
/// A list that is too long is shown as this many items from each end.
const ENDS: usize = 3;

pub(super) fn is_chart(mime: &str) -> bool {
    KINDS.iter().any(|kind| mime.starts_with(kind))
}

pub(super) fn outline(specification: &Value) -> String {
    if specification.is_object() {
        return abridged(specification).to_string();
    }
    // Altair's MIME types end in `.json`, not `+json`, so notebooks store them as text
    // to be parsed.
    let text = mime::text(specification);
    serde_json::from_str(&text).map_or_else(|_| text.to_string(), |it| abridged(&it).to_string())
}

fn abridged(value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let numbers = items.iter().filter_map(Value::as_f64);
            list(items.len(), |index| abridged(&items[index]), numbers)
        }
        Value::Object(fields) => match typed_array(value) {
            Some(numbers) => list(numbers.len(), |it| number(numbers[it]), numbers.iter().copied()),
            None => {
                let kept = fields.iter().filter(|(key, _)| !STYLING.contains(&key.as_str()));
                kept.map(|(key, field)| (key.clone(), abridged(field))).collect()
            }
        },
        other => other.clone(),
    }
}

fn list(
    length: usize,
    item: impl Fn(usize) -> Value,
    numbers: impl Iterator<Item = f64> + Clone,
) -> Value {
    if length <= LONGEST_LIST {
        return (0..length).map(item).collect();
    }
    let range = numbers.clone().reduce(f64::min).zip(numbers.reduce(f64::max));
    let range = range.map(|(least, most)| format!(", from {} to {}", number(least), number(most)));
    let middle = format!("... {length} in all{} ...", range.unwrap_or_default());
    let (head, tail) = ((0..ENDS).map(&item), (length - ENDS..length).map(&item));
    head.chain([middle.into()]).chain(tail).collect()
}

fn number(number: f64) -> Value {
    if number as i32 as f64 == number { (number as i32).into() } else { number.into() }
}

/// Decodes a NumPy array that Plotly has sent as little-endian bytes in base64.
fn typed_array(value: &Value) -> Option<Vec<f64>> {
    fn each<const N: usize, T: Into<f64>>(bytes: &[u8], read: fn([u8; N]) -> T) -> Vec<f64> {
        bytes.as_chunks().0.iter().map(|chunk| read(*chunk).into()).collect()
    }
    let bytes = STANDARD.decode(value["bdata"].as_str()?).ok()?;
    Some(match value["dtype"].as_str()? {
        "f8" => each(&bytes, f64::from_le_bytes),
        "f4" => each(&bytes, f32::from_le_bytes),
        "i4" => each(&bytes, i32::from_le_bytes),
        "u4" => each(&bytes, u32::from_le_bytes),
        "i2" => each(&bytes, i16::from_le_bytes),
        "u2" => each(&bytes, u16::from_le_bytes),
        "i1" => each(&bytes, i8::from_le_bytes),
        "u1" | "u1c" => each(&bytes, u8::from_le_bytes),
        _ => return None,
    })
}
