//! Reads the points that the runtime found in TensorBoard and CSV logs.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use model::Scalars;

use crate::Axis;
use crate::progress::Source;
use crate::record::{Place, Record, Value};
use crate::series::last_part;
use crate::syntax::Position;
use crate::syntax::names::{self, Role, Split};

const LONGEST_TAG: usize = 96;
const LONGEST_FOLDER: usize = 64;

pub fn read_scalars(scalars: &Scalars, record: &mut Record) {
    let Ok(bytes) = BASE64_STANDARD.decode(&scalars.points) else { return };
    let name = printable(&scalars.name[..scalars.name.floor_char_boundary(LONGEST_TAG)]);
    if bytes.len() < 16 || name.is_empty() {
        return;
    }
    // Keep the end of a long folder path, which is the part that differs between runs.
    let excess = scalars.folder.len().saturating_sub(LONGEST_FOLDER);
    let folder = printable(&scalars.folder[scalars.folder.ceil_char_boundary(excess)..]);
    let mut meaning = names::meaning(name.as_bytes());
    // Keras writes the same tags to `train` and to `validation`.
    if meaning.split == Split::Unknown
        && let names::Word::Split(split) = names::word(last_part(&folder).as_bytes())
    {
        meaning.split = split;
    }
    let index = record.series.open(&name, Some(&folder), meaning, Axis::Step);

    let mut digits = String::new();
    let mut last_step = 0;
    for [step, value] in bytes.as_chunks::<8>().0.as_chunks::<2>().0 {
        last_step = i64::from_le_bytes(*step);
        let value = shortest(f64::from_le_bytes(*value), &mut digits);
        let place = Place { axis: Axis::Step, step: last_step };
        record.add_to(index, Value { name: &name, meaning, value }, place);
    }
    record.stall.advance_in_file(bytes.len() / 16);
    if meaning.role == Role::Loss && !meaning.split.is_held_out() {
        record.progress.report(Source::File, Position { done: last_step, total: None }, None);
    }
}

fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control(), " ")
}

/// Event files hold `f32`, whose 0.1 would show as 0.10000000149011612 once it is an `f64`.
fn shortest(value: f64, digits: &mut String) -> f64 {
    if f64::from(value as f32) != value || value.fract() == 0.0 && value.abs() < 1e15 {
        return value;
    }
    digits.clear();
    let _ = write!(digits, "{:e}", value as f32);
    digits.parse().unwrap_or(value)
}
