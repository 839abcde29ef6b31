//! Reads numbers as programs print them.

use super::{Position, rest, skip_spaces, with_lowercase};

/// A whole number with more digits than this is taken for an id, and never for a step.
const MOST_DIGITS: usize = 15;
const LONGEST_NUMBER: usize = 400;

#[derive(Clone, Copy, Debug)]
pub struct Printed {
    pub value: f64,
    /// The number has only digits: no point, exponent or percent sign.
    pub is_integer: bool,
    /// The digits after the point, and two more for a percentage. A measurement tends to have more
    /// of them than a setting.
    pub decimals: usize,
    /// The index in the text just after the number.
    pub end: usize,
}

/// Reads a number that stands by itself, unlike one in a version, a date or a file's name.
pub fn number(text: &[u8], start: usize) -> Option<Printed> {
    let first = start + usize::from(matches!(text.get(start), Some(b'-' | b'+')));
    let mut printed = match text.get(first)? {
        b'0'..=b'9' | b'.' => finite(text, start, first)?,
        b'n' | b'N' | b'i' | b'I' => not_finite(text, start, first)?,
        _ => return None,
    };
    let after = rest(text, printed.end);
    let unit = after.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    match after {
        [b'%', ..] | [b' ', b'%', ..] => {
            printed.is_integer = false;
            printed.decimals += 2;
        }
        [b'.' | b'-' | b'_', next, ..] if next.is_ascii_alphanumeric() => return None,
        [b':', b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => return None,
        _ if matches!(&after[..unit], b"" | b"s" | b"ms" | b"us" | b"sec") => printed.end += unit,
        _ => return None,
    }
    Some(printed)
}

fn finite(text: &[u8], start: usize, first: usize) -> Option<Printed> {
    let mut end = skip_digits(text, first);
    let whole_digits = end - first;
    let mut decimals = 0;
    let mut is_integer = true;
    if text.get(end) == Some(&b'.') {
        let after = skip_digits(text, end + 1);
        decimals = after - end - 1;
        // PyTorch prints `tensor(2.)`, whereas a sentence may end after `epoch 2.`
        if decimals > 0 || matches!(text.get(after), Some(b')' | b',' | b']' | b'e')) {
            (end, is_integer) = (after, false);
        }
    }
    if whole_digits + decimals == 0 {
        return None;
    }
    if matches!(text.get(end), Some(b'e' | b'E')) {
        let digits = end + 1 + usize::from(matches!(text.get(end + 1), Some(b'-' | b'+')));
        if skip_digits(text, digits) > digits {
            (end, is_integer) = (skip_digits(text, digits), false);
        }
    }
    if end - start > LONGEST_NUMBER {
        return None;
    }
    if is_integer && start == first && whole_digits <= MOST_DIGITS {
        let (value, end) = count(text, first)?;
        return Some(Printed { value: value as f64, is_integer, decimals, end });
    }
    let value = str::from_utf8(&text[start..end]).ok()?.parse().ok()?;
    Some(Printed { value, is_integer: false, decimals, end })
}

fn not_finite(text: &[u8], start: usize, first: usize) -> Option<Printed> {
    let letters =
        text[first..].iter().take(9).take_while(|byte| byte.is_ascii_alphabetic()).count();
    let end = first + letters;
    let value = with_lowercase(&text[first..end], |word| match word {
        b"nan" => Some(f64::NAN),
        b"inf" | b"infinity" if text[start] == b'-' => Some(f64::NEG_INFINITY),
        b"inf" | b"infinity" => Some(f64::INFINITY),
        _ => None,
    })?;
    Some(Printed { value, is_integer: false, decimals: 0, end })
}

fn skip_digits(text: &[u8], at: usize) -> usize {
    at + rest(text, at).iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// Reads a whole number such as `12` or `12,000`, and returns it with the index after it.
pub fn count(text: &[u8], start: usize) -> Option<(i64, usize)> {
    let mut end = skip_digits(text, start);
    if end == start {
        return None;
    }
    if end - start <= 3 {
        while text.get(end) == Some(&b',') && skip_digits(text, end + 1) == end + 4 {
            end += 4;
        }
    }
    if end - start > MOST_DIGITS {
        return None;
    }
    let digits = text[start..end].iter().filter(|byte| byte.is_ascii_digit());
    Some((digits.fold(0, |value, digit| value * 10 + i64::from(digit - b'0')), end))
}

/// Reads the `/600`, ` / 600` or ` of 600` that may follow a count.
pub fn total(text: &[u8], at: usize) -> Option<(i64, usize)> {
    let at = skip_spaces(text, at);
    match rest(text, at) {
        [b'/', ..] => count(text, skip_spaces(text, at + 1)),
        [b'o', b'f', b' ', ..] => count(text, at + 3),
        _ => None,
    }
}

/// Reads `100/600`.
pub fn fraction(text: &[u8], start: usize) -> Option<(Position, usize)> {
    let (done, end) = count(text, start)?;
    let (total, end) = total(text, end)?;
    let is_whole = !matches!(rest(text, end), [b'/', ..] | [b'.', b'0'..=b'9', ..]);
    (is_whole && done <= total).then_some((Position { done, total: Some(total) }, end))
}

/// Reads `12s`, `01:05` or `1:02:05` as seconds.
pub fn clock(text: &[u8], start: usize) -> Option<(u64, usize)> {
    let (mut seconds, mut end) = (0_u64, start);
    for part in 0..3 {
        let after = skip_digits(text, end);
        let value: u32 = str::from_utf8(text.get(end..after)?).ok()?.parse().ok()?;
        seconds = seconds * 60 + u64::from(value);
        match text.get(after) {
            Some(b':') => end = after + 1,
            Some(b's') => return Some((seconds, after + 1)),
            _ => return (part > 0).then_some((seconds, after)),
        }
    }
    None
}
