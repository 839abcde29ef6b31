//! Reads the result of each of Optuna's trials.

use crate::Axis;
use crate::record::{Place, Record, Value};
use crate::syntax::names::{Meaning, Role, Split};
use crate::syntax::{find, number};

/// Returns whether the line is like `[I TIME] Trial 3 finished with value: 0.91 and parameters`.
pub fn read_trial(line: &[u8], record: &mut Record) -> bool {
    let Some((step, value)) = trial(line) else { return false };
    let meaning = Meaning { role: Role::Score, split: Split::Validation, is_plain: true };
    record.add(Value { name: "trial_value", meaning, value }, Place { axis: Axis::Step, step });
    record.losses.note_restart(None);
    record.advance();
    true
}

fn trial(line: &[u8]) -> Option<(i64, f64)> {
    let start = if line.starts_with(b"[I ") { find(line, "Trial ")? } else { 0 };
    let line = line[start..].strip_prefix(b"Trial ")?;
    let (trial, end) = number::count(line, 0)?;
    let value = line[end..].strip_prefix(b" finished with value: ")?;
    Some((trial, number::number(value, 0)?.value))
}
