//! Reads a program's own printed lines, and distinguishes metrics from other numbers.

use model::Number;
use serde::{Deserialize, Serialize};

use super::values;
use crate::Axis;
use crate::progress::{Counter, Source};
use crate::record::{Place, Record, Value};
use crate::syntax::names::{self, Role};
use crate::syntax::pairs::{Pair, Pairs};
use crate::syntax::{Position, contains};

const MOST_CANDIDATES: usize = 4;
const LONGEST_CANDIDATE: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prints {
    counter: Counter,
    epoch: Option<Position>,
    /// The last step or epoch that was printed. Lines that give neither are assigned to it.
    place: Option<Place>,
    /// The numbers in the last step heading (a line with only a step) and the last epoch heading.
    headings: [Option<i64>; 2],
    candidates: Vec<Candidate>,
    /// An evaluation that counts its own batches is under way.
    is_evaluating: bool,
    has_training_steps: bool,
}

/// A line with a step but no known metric name. It is recorded only once a line with a later step
/// repeats its first name.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Candidate {
    name: String,
    step: i64,
    line: String,
}

impl Prints {
    pub fn epochs(&self) -> Option<i64> {
        self.epoch?.total
    }

    /// Reads a line, and returns whether it held metrics. `is_display` marks a notebook display,
    /// which may show the same line many times.
    pub fn read(
        &mut self,
        line: &[u8],
        is_display: bool,
        pairs: &Pairs,
        record: &mut Record,
    ) -> bool {
        let position = pairs.step.or(pairs.epoch);
        if pairs.is_empty() {
            if position.is_some() && !pairs.is_in_sentence && pairs.settings == 0 {
                self.read_heading(pairs, record);
            }
            return false;
        }
        let has_position =
            (position.is_some() || pairs.fractions[0].is_some()) && pairs.settings < 3;
        let is_indented = line.starts_with(b" ") || line.starts_with(b"\t");
        let mut has_metric = false;
        for (name, pair) in pairs.iter() {
            let is_metric = match pair.meaning.role {
                Role::Loss | Role::Score => true,
                Role::Best => pair.number.value.is_finite(),
                Role::Vague => position.is_some() && !pair.number.is_integer,
                _ => false,
            };
            if !is_metric {
                continue;
            }
            let is_known = record.series.find_printed(name, None).is_some();
            // A known metric's name may reappear in a dump of settings, so require a plain line.
            let is_bare = !is_indented && pairs.settings == 0 && !pair.is_assignment;
            let continues = is_bare || !pair.number.value.is_finite();
            // A whole number is usually a setting, but rewards are often whole numbers too.
            let is_whole_reward = pair.number.is_integer && is_bare && names::is_reward(name);
            if is_known && (has_position || continues) {
                has_metric = true;
            } else if is_whole_reward
                || is_measured(pair, has_position, is_indented, pairs.settings)
            {
                if is_code_or_test(line) || (!has_position && is_table_of_settings(line)) {
                    return false;
                }
                has_metric = true;
            }
            if has_metric {
                break;
            }
        }
        if !has_metric && !position.is_some_and(|it| self.confirm(line, it.done, pairs, record)) {
            return false;
        }
        self.add_line(pairs, is_display, record);
        true
    }

    /// Reads a heading such as `Epoch 3/10`. A setting like `epoch: 10` looks much the same, so the
    /// number must have a total, be 0 or 1, or be higher than in the previous heading.
    fn read_heading(&mut self, pairs: &Pairs, record: &mut Record) {
        let Some(position) = pairs.step.or(pairs.epoch) else { return };
        let last = &mut self.headings[usize::from(pairs.step.is_none())];
        let has_risen = last.replace(position.done).is_some_and(|it| position.done > it);
        if has_risen || position.total.is_some() || position.done <= 1 {
            let is_reported = has_risen || position.total.is_some();
            let before = self.place;
            self.locate(pairs.step, pairs.epoch, is_reported.then_some(-1), false, record);
            if self.place != before {
                record.advance();
            }
        }
    }

    /// Whether a line with no known metric name counts: it continues an existing series, or repeats
    /// an earlier line's first name at a later step. The earlier line is then recorded too.
    fn confirm(&mut self, line: &[u8], step: i64, pairs: &Pairs, record: &mut Record) -> bool {
        let Some(first) = values(pairs).next().filter(|_| pairs.settings < 3) else { return false };
        if record.series.find_printed(first.name, None).is_some() {
            return true;
        }
        if let Some(index) = self.candidates.iter().position(|it| it.name == first.name) {
            let earlier = self.candidates.remove(index);
            if earlier.step < step && !is_code_or_test(line) {
                let mut pairs = Pairs::default();
                pairs.parse(earlier.line.as_bytes());
                self.add_line(&pairs, false, record);
                return true;
            }
        }
        if self.candidates.len() == MOST_CANDIDATES {
            self.candidates.remove(0);
        }
        let line = if line.len() <= LONGEST_CANDIDATE { line } else { b"" };
        let line =
            String::from_utf8_lossy(line).replace(|it: char| it.is_control() && it != '\t', " ");
        self.candidates.push(Candidate { name: first.name.to_owned(), step, line });
        false
    }

    fn add_line(&mut self, pairs: &Pairs, is_display: bool, record: &mut Record) {
        let (step, epoch) = match (pairs.step, pairs.epoch, pairs.fractions) {
            (None, None, [Some(epoch), Some(step)]) => (Some(step), Some(epoch)),
            (None, epoch, [Some(step), _]) => (Some(step), epoch),
            (step, epoch, _) => (step, epoch),
        };
        let is_evaluation = values(pairs).any(|value| value.meaning.split.is_held_out())
            && !values(pairs)
                .any(|it| it.meaning.role == Role::Loss && !it.meaning.split.is_held_out());
        if let Some(step) = step {
            // An evaluation may count its own batches, which have another total or begin low.
            let is_other_loop = |last: Position| match step.total {
                Some(_) => step.total != last.total,
                None => {
                    self.has_training_steps && (self.is_evaluating || step.done < last.done / 2)
                }
            };
            self.is_evaluating = is_evaluation && self.counter.last().is_some_and(is_other_loop);
            self.has_training_steps |= !is_evaluation;
        }
        let step = step.filter(|_| !self.is_evaluating);

        let points_before = record.series.points_added();
        if let Some(place) = self.locate(step, epoch, Some(0), !is_evaluation, record) {
            for value in values(pairs) {
                record.add(value, place);
            }
        } else {
            for value in values(pairs) {
                self.add_unplaced(value, is_display, record);
            }
        }
        if record.series.points_added() > points_before {
            record.advance();
        }
    }

    /// Returns the step or epoch at which a line's values belong. Also reports progress if
    /// `epoch_shift` is set, which is -1 for a heading, as the epoch it names is not done yet.
    fn locate(
        &mut self,
        step: Option<Position>,
        epoch: Option<Position>,
        epoch_shift: Option<i64>,
        is_training: bool,
        record: &mut Record,
    ) -> Option<Place> {
        if let Some(epoch) = epoch {
            self.epoch = Some(Position { total: epoch.total.or(self.epochs()), ..epoch });
        }
        let (place, position, sources) = if let Some(step) = step {
            let step = self.counter.count_printed(step, self.epoch.map(|it| it.done), is_training);
            let position = self.counter.overall(self.epoch);
            (Place { axis: Axis::Step, step }, position, [Source::Step, Source::Training])
        } else {
            let epoch = self.epoch.filter(|_| epoch.is_some())?;
            let done = (epoch.done + epoch_shift.unwrap_or(0)).max(0);
            let place = Place { axis: Axis::Epoch, step: epoch.done };
            (place, Position { done, ..epoch }, [Source::Epoch, Source::EpochOfTotal])
        };
        if epoch_shift.is_some() {
            let source = sources[usize::from(position.total.is_some())];
            let ends_pass = step.is_some_and(|step| step.total == Some(step.done));
            if record.progress.report(source, position, None)
                && ends_pass
                && position.total.is_none()
            {
                record.progress.note_possible_end();
            }
        }
        self.place = Some(place);
        Some(place)
    }

    /// Adds a value whose line has no step, at the last step or epoch that was printed.
    fn add_unplaced(&mut self, value: Value, is_display: bool, record: &mut Record) {
        // torchvision prints `acc1` for each batch of an evaluation, and `Acc@1` for its result.
        let index = record.series.find_printed(value.name, None).or_else(|| {
            let (score, rank) = value.name.split_once('@')?;
            record.series.find_printed(&format!("{score}{rank}"), None)
        });
        let Some(index) = index else {
            return record.add(value, self.place.unwrap_or(Place { axis: Axis::Count, step: 1 }));
        };
        let entry = record.series.entry(index);
        if is_display && entry.latest == Number(value.value) {
            return;
        }
        let printed = match entry.axis {
            Axis::Step => self.counter.step(),
            Axis::Epoch => self.epoch.map(|epoch| epoch.done),
            Axis::Count | Axis::Seconds => None,
        };
        // A second value under the first step or epoch heading shows that there are several values
        // per heading, so number the points instead.
        if entry.points == 1 && printed == Some(entry.step) && entry.step <= 1 {
            entry.axis = Axis::Count;
        }
        let step = match entry.axis {
            Axis::Count => entry.step.saturating_add(1),
            _ => printed.unwrap_or(entry.step),
        };
        let place = Place { axis: entry.axis, step };
        record.add_to(Some(index), value, place);
    }
}

/// Adds a value that has no step to its series, numbering the points 1, 2, 3 and so on.
pub fn add_next(value: Value, record: &mut Record) {
    let index = record.series.open(value.name, None, value.meaning, Axis::Count);
    let step = index.map_or(0, |index| record.series.entry(index).step).saturating_add(1);
    record.add_to(index, value, Place { axis: Axis::Count, step });
}

/// Whether a number looks like a measurement. Settings and constants in source code have few
/// decimals, and are indented or stand among other settings.
fn is_measured(pair: &Pair, has_position: bool, is_indented: bool, settings: usize) -> bool {
    let number = pair.number;
    if has_position {
        return !number.is_integer || settings == 0;
    }
    let least_decimals = match settings {
        3.. => 3,
        _ if pair.is_aligned || (is_indented && pair.is_assignment) => 3,
        1.. => 2,
        0 if is_indented || pair.is_assignment => 2,
        0 => 0,
    };
    let is_plain_nan = number.value.is_nan() && !is_indented && settings == 0;
    is_plain_nan || (!number.is_integer && number.decimals >= least_decimals)
}

/// Whether a line is like `weights = {'loss': 1.0}`.
fn is_table_of_settings(line: &[u8]) -> bool {
    let name = memchr::memchr(b'{', line).map(|brace| &line[..brace]);
    name.is_some_and(|name| name.len() < 40 && names::meaning(name).role == Role::Setting)
}

/// Whether a line is quoted source code, or comes from a test runner.
fn is_code_or_test(line: &[u8]) -> bool {
    #[rustfmt::skip]
    const SIGNS: [&str; 11] = [
        "assert", "Assert", "::test", "PASSED", "FAILED", "def ", "print(", "self.", ">>> ",
        "/* ", " // ",
    ];
    // Compilers quote a line after its number and a bar.
    let code = line.trim_ascii_start();
    let digits = code.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_quoted = digits > 0 && code[digits..].starts_with(b" | ") && contains(code, " = ");
    let has_verdict = ["ok", "FAIL", "ERROR"].iter().any(|it| line.ends_with(it.as_bytes()));
    is_quoted
        || ((has_verdict || code.starts_with(b"test")) && contains(line, " ... "))
        || line.ends_with(b";")
        || line.starts_with(b"E  ")
        || SIGNS.iter().any(|sign| contains(line, sign))
}
