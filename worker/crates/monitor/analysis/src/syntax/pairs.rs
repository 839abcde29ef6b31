//! Finds the named numbers in a line, and the step and epoch that it gives.

use std::ops::Range;

use super::names::{self, Meaning, Role, Split, Word};
use super::number::{self, Printed};
use super::{Position, find, rest, skip_spaces};

pub const LONGEST_NAME: usize = 64;
const MOST_PAIRS: usize = 64;
const WRAPPERS: [&str; 8] = [
    "tensor(",
    "np.float16(",
    "np.float32(",
    "np.float64(",
    "np.int64(",
    "array(",
    "Array(",
    "tf.Tensor(",
];

#[derive(Clone, Debug)]
pub struct Pair {
    name: Range<usize>,
    pub meaning: Meaning,
    pub number: Printed,
    /// The pair is written `name = 1`, as in source code.
    pub is_assignment: bool,
    /// The pair's `=` is padded to line up with other lines, as in a list of variables.
    pub is_aligned: bool,
}

/// The named numbers, step and epoch of one line. Reused between lines, to avoid allocating.
#[derive(Clone, Debug, Default)]
pub struct Pairs {
    list: Vec<Pair>,
    names: String,
    pub step: Option<Position>,
    pub epoch: Option<Position>,
    /// The epoch, if it is quoted or has a decimal point, as Hugging Face's Trainer prints it.
    pub float_epoch: Option<f64>,
    /// The first two counts like `[100/600]` that have no name.
    pub fractions: [Option<Position>; 2],
    /// The step or epoch follows another word, as in `resuming from step 5`.
    pub is_in_sentence: bool,
    pub settings: usize,
    has_true_step: bool,
    /// Where the line has the word for the data split of the metrics after it, such as `val` in
    /// `val loss 0.3 acc 0.9`.
    split: Range<usize>,
    /// How far the line has been searched for a word that names a data split.
    searched: usize,
}

/// What stands between a name and its number.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Spaces,
    Sign,
    Assignment,
    AlignedAssignment,
}

struct Value {
    number: Printed,
    link: Link,
    is_quoted: bool,
    is_bracketed: bool,
}

impl Pairs {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Pair)> {
        self.list.iter().map(|pair| (&self.names[pair.name.clone()], pair))
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn parse(&mut self, line: &[u8]) {
        let (mut list, mut names) =
            (std::mem::take(&mut self.list), std::mem::take(&mut self.names));
        list.clear();
        names.clear();
        *self = Self { list, names, ..Self::default() };
        let line = self.read_round(line);
        self.parse_more(line);
    }

    /// Adds the pairs of another part of the same line.
    pub fn parse_more(&mut self, line: &[u8]) {
        (self.split, self.searched) = (0..0, 0);
        let mut at = 0;
        while at < line.len() && self.list.len() < MOST_PAIRS {
            let byte = line[at];
            if !is_name_byte(byte) {
                at += 1;
                if byte == b'[' {
                    self.read_fraction(line, at);
                }
                continue;
            }
            let start = at;
            while at < line.len() && is_name_byte(line[at]) {
                at += 1;
            }
            if !byte.is_ascii_digit()
                && at - start <= LONGEST_NAME
                && !is_followed_by_word(&line[at..])
                && let Some(value) = value_after(line, at)
            {
                at = self.read_pair(line, start..at, &value).unwrap_or(at);
            }
        }
    }

    /// XGBoost and LightGBM begin a line with `[10]` and a tab, and CatBoost with `10:` and a tab.
    /// Returns the part of the line that holds metrics.
    fn read_round<'a>(&mut self, line: &'a [u8]) -> &'a [u8] {
        let is_bracketed = line.first() == Some(&b'[');
        let Some((done, end)) = number::count(line, usize::from(is_bracketed)) else { return line };
        if !rest(line, end).starts_with(if is_bracketed { b"]\t" } else { b":\tlearn: " }) {
            return line;
        }
        (self.step, self.has_true_step) = (Some(Position { done, total: None }), true);
        &line[..find(line, "\ttotal: ").unwrap_or(line.len())]
    }

    fn read_fraction(&mut self, line: &[u8], at: usize) {
        if let Some((position, end)) = number::fraction(line, skip_spaces(line, at))
            // A date is followed by the time, as in `[03/15 10:00:00]`.
            && !matches!(rest(line, end), [b' ', _, _, b':', _, _, b':', ..])
            && let Some(free) = self.fractions.iter_mut().find(|slot| slot.is_none())
        {
            *free = Some(position);
        }
    }

    /// Records a name and its value. Returns the index after them, or `None` if they are no metric
    /// or position after all.
    fn read_pair(&mut self, line: &[u8], word: Range<usize>, value: &Value) -> Option<usize> {
        let before = word.start.checked_sub(1).map(|at| line[at]);
        if line[word.start] == b'-' {
            self.settings += usize::from(word.len() > 2);
            return None;
        }
        if matches!(line[word.start], b'/' | b'.' | b'@') || matches!(before, Some(b'?' | b'&')) {
            return None;
        }
        let mut meaning = names::meaning(&line[word.clone()]);
        if matches!(meaning.role, Role::Step | Role::Batch | Role::Epoch) {
            return self.read_position(line, word.start, meaning.role, value);
        }
        if meaning.role == Role::Other && value.number.is_integer {
            // timm begins its lines with `Train: 2 [400/500]` and `Test: [48/48]`.
            if value.is_bracketed && number::total(line, value.number.end).is_some() {
                return None;
            }
            if rest(line, value.number.end).starts_with(b" [")
                && names::word(&line[word.clone()]) == Word::Split(Split::Train)
            {
                return self.read_position(line, word.start, Role::Epoch, value);
            }
        }
        let start = self.qualifiers_start(line, &word);
        if start < word.start {
            meaning = names::meaning(&line[start..word.end]);
        }
        match meaning.role {
            Role::Setting => {
                self.settings += 1;
                return None;
            }
            Role::Step | Role::Batch | Role::Epoch | Role::Ignored => return None,
            Role::Other if value.link == Link::Spaces => return None,
            _ => {}
        }

        let name_start = self.names.len();
        let mut number = value.number;
        if matches!(meaning.role, Role::Loss | Role::Score | Role::Vague) {
            self.find_split(line, start, word.end, number.end);
            if meaning.split == Split::Unknown && !self.split.is_empty() {
                self.push_name(&line[self.split.clone()]);
                self.names.push('_');
            }
        }
        let is_prefixed = self.names.len() > name_start;
        self.push_name(&line[start..word.end]);
        self.names.truncate(name_start + LONGEST_NAME);
        if is_prefixed {
            meaning = names::meaning(&self.names.as_bytes()[name_start..]);
        }
        // As in `Accuracy: 9850/10000`.
        if meaning.role == Role::Score
            && number.is_integer
            && let Some((total, end)) = number::total(line, number.end)
            && total > 0
        {
            let value = number.value / total as f64;
            number = Printed { value, is_integer: false, decimals: 2, end };
        }
        // For one batch of an evaluation, prefer the running mean in brackets: `0.34 (0.40)`.
        if meaning.split.is_held_out()
            && self.fractions[0].is_some()
            && rest(line, number.end).starts_with(b" (")
            && let Some(mean) = number::number(line, skip_spaces(line, number.end + 2))
            && line.get(mean.end) == Some(&b')')
        {
            number = mean;
        }
        let is_aligned = value.link == Link::AlignedAssignment;
        let is_assignment = is_aligned || value.link == Link::Assignment;
        self.list.push(Pair {
            name: name_start..self.names.len(),
            meaning,
            number,
            is_assignment,
            is_aligned,
        });
        Some(number.end)
    }

    fn read_position(
        &mut self,
        line: &[u8],
        at: usize,
        role: Role,
        value: &Value,
    ) -> Option<usize> {
        let number = value.number;
        if role == Role::Epoch && (value.is_quoted || !number.is_integer) {
            self.float_epoch = Some(number.value).filter(|epoch| epoch.is_finite());
        }
        let previous = word_before(line, at).map(|word| &line[word]);
        let is_whole = number.value.fract() == 0.0 && (0.0..1e15).contains(&number.value);
        if !is_whole || previous.is_some_and(|word| names::word(word) == Word::Best) {
            return Some(number.end);
        }
        if self.step.is_none() && self.epoch.is_none() {
            self.is_in_sentence = previous.is_some_and(|word| !may_begin_heading(word));
        }
        let total = number::total(line, number.end);
        let position = Position { done: number.value as i64, total: total.map(|(total, _)| total) };
        if role == Role::Epoch {
            self.epoch.get_or_insert(position);
        } else if self.step.is_none() || (role == Role::Step && !self.has_true_step) {
            (self.step, self.has_true_step) = (Some(position), role == Role::Step);
        }
        Some(total.map_or(number.end, |(_, end)| end))
    }

    /// The index at which a name starts, including the qualifiers before it, as in `best val loss`.
    fn qualifiers_start(&self, line: &[u8], word: &Range<usize>) -> usize {
        let mut start = word.start;
        let mut has_split = false;
        for _ in 0..3 {
            // LightGBM prints `valid_1's l2: 0.3`.
            if line[..start].ends_with(b"'s ") {
                let owner = line[..start - 3].iter().rev().take(24);
                return start - 3 - owner.take_while(|byte| is_name_byte(**byte)).count();
            }
            let Some(previous) = word_before(line, start) else { break };
            match names::word(&line[previous.clone()]) {
                Word::Split(_) if !has_split => has_split = true,
                Word::Best | Word::Limit | Word::Goal => {}
                Word::Neutral | Word::Part | Word::Gradient | Word::Learning if !has_split => {}
                Word::Score if line[start..word.end].eq_ignore_ascii_case(b"score") => {}
                _ => break,
            }
            start = previous.start;
        }
        start
    }

    /// Sets `self.split` from any word such as `test` in the unsearched text before `end`.
    fn find_split(&mut self, line: &[u8], name_start: usize, name_end: usize, end: usize) {
        let mut at = self.searched.min(end);
        while at < end {
            let length = line[at..end].iter().take_while(|byte| is_name_byte(**byte)).count();
            if (3..=10).contains(&length)
                && b"tved".contains(&line[at].to_ascii_lowercase())
                && let Word::Split(split) = names::word(&line[at..at + length])
            {
                // A `train` outside the metric's own name may well be the name of a logger.
                let applies = split.is_held_out() || (name_start..name_end).contains(&at);
                self.split = if applies { at..at + length } else { 0..0 };
            }
            at += length + 1;
        }
        self.searched = end;
    }

    fn push_name(&mut self, text: &[u8]) {
        let mut bytes = text.iter();
        while let Some(&byte) = bytes.next() {
            match byte {
                b'\'' => drop(bytes.next()),
                b' ' => self.names.push('_'),
                _ => self.names.push(char::from(byte.to_ascii_lowercase())),
            }
        }
    }
}

fn is_name_byte(byte: u8) -> bool {
    const TABLE: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0_u8;
        while byte < 128 {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'/' | b'.' | b'@');
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

/// The word that ends one space before `at`, unless it is the value of another name.
fn word_before(line: &[u8], at: usize) -> Option<Range<usize>> {
    let before = line[..at].strip_suffix(b" ")?;
    let length = before.iter().rev().take(20).take_while(|byte| is_name_byte(**byte)).count();
    let start = before.len() - length;
    let is_word = before.get(start).is_some_and(u8::is_ascii_alphabetic);
    (is_word && !before[..start].ends_with(b"=")).then_some(start..before.len())
}

fn may_begin_heading(word: &[u8]) -> bool {
    matches!(names::word(word), Word::Split(Split::Train) | Word::Neutral)
        || ["info", "debug", "starting"].iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
}

/// A quick way past prose: whether the next thing is a word that cannot begin or lead to a number.
fn is_followed_by_word(after: &[u8]) -> bool {
    match after {
        [] => true,
        [b' ', first, second, ..] if first.is_ascii_alphabetic() => !matches!(
            &[first.to_ascii_lowercase(), second.to_ascii_lowercase()],
            b"na" | b"in" | b"is" | b"on" | b"of" | b"te" | b"tf" | b"np" | b"ar"
        ),
        _ => false,
    }
}

/// Parses the number that follows the name ending at `name_end`.
fn value_after(line: &[u8], name_end: usize) -> Option<Value> {
    let mut at = name_end;
    match rest(line, at) {
        [b'\'' | b'"', ..] => at += 1,
        [b'(', b'%' | b'A'..=b'Z', b')', ..] => at += 3,
        after if after.starts_with(b"(train)") => at += "(train)".len(),
        _ => {}
    }
    let sign = skip_spaces(line, at);
    let (link, after) = match rest(line, sign) {
        [b'=', b' ', ..] if sign > at + 1 => (Link::AlignedAssignment, sign + 1),
        [b'=', b' ', ..] if sign > at => (Link::Assignment, sign + 1),
        [b'=', ..] => (Link::Sign, sign + 1),
        [b':', b'0'..=b'9', ..] if !has_point(line, sign + 1) => (Link::Spaces, sign + 1),
        [b':', ..] => (Link::Sign, sign + 1),
        [b'|', ..] | [0xe2, 0x94, 0x82, ..] if is_unit(line, name_end) => return None,
        [b'|', ..] => (Link::Spaces, sign + 1),
        [0xe2, 0x94, 0x82, ..] => (Link::Spaces, sign + "│".len()),
        [b'i', b's', b' ' | b':', ..] => (Link::Spaces, sign + 3),
        [b'o', b'n' | b'f', b' ', ..] => (Link::Spaces, phrase_end(line, name_end, sign)?),
        [b'[', ..] => (Link::Spaces, sign),
        _ if sign > at => (Link::Spaces, sign),
        _ => return None,
    };
    at = skip_spaces(line, after);
    let is_quoted = matches!(line.get(at), Some(b'\'' | b'"'));
    at += usize::from(is_quoted);
    if matches!(line.get(at), Some(b't' | b'n' | b'a' | b'A')) {
        let wrapper = WRAPPERS.iter().find(|wrapper| line[at..].starts_with(wrapper.as_bytes()));
        at += wrapper.map_or(0, |wrapper| wrapper.len());
    }
    let is_bracketed = line.get(at) == Some(&b'[');
    if is_bracketed {
        at = skip_spaces(line, at + 1);
    }
    let number = number::number(line, at)?;
    // A list of several numbers is no value, but `[100/600]` is.
    if is_bracketed && !matches!(line.get(skip_spaces(line, number.end)), Some(b']' | b'/')) {
        return None;
    }
    Some(Value { number, link, is_quoted, is_bracketed })
}

/// Whether the word that ends a table's cell follows a number in it, as in `| 300.00 ms |`.
fn is_unit(line: &[u8], name_end: usize) -> bool {
    let near = &line[name_end.saturating_sub(32)..name_end];
    let cell = near.rsplit(|byte| *byte == b'|' || !byte.is_ascii()).next().unwrap_or(near);
    cell.split(|byte| *byte == b' ').any(|word| word.first().is_some_and(u8::is_ascii_digit))
}

/// Whether the digits at `at` are followed by a decimal point. This tells the metric
/// `train-rmse:0.3` from `localhost:8888` and `main:12`.
fn has_point(line: &[u8], at: usize) -> bool {
    rest(line, at).iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'.')
}

/// Skips the rest of a phrase such as `Accuracy on the test set:` or `a loss of`.
fn phrase_end(line: &[u8], name_end: usize, at: usize) -> Option<usize> {
    let letters = line[..name_end].iter().rev().take(12).take_while(|it| it.is_ascii_alphabetic());
    let name = &line[name_end - letters.count()..name_end];
    if !matches!(names::word(name), Word::Loss | Word::Score) {
        return None;
    }
    let mut phrase = line[at..].iter().take(64);
    let length = phrase.position(|byte| !byte.is_ascii_alphanumeric() && *byte != b' ');
    match length {
        Some(length) if line[at + length] == b':' => Some(at + length + 1),
        _ => Some(at + 3),
    }
}
