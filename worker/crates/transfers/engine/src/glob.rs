//! Globs as regular expressions that Rust and Python both understand.
//!
//! `globset` parses every glob. The agent has only Python's standard library, so it is sent the
//! resulting expressions, and both sides of a sync select by the same rules.

use std::sync::LazyLock;

use globset::GlobBuilder;
use regex::{Captures, Regex};

/// The regex for any number of folders, or none. The agent looks for this exact text, to limit
/// backtracking in Python's regex engine.
pub const ANY_FOLDERS: &str = "(?:.*/)?";

/// The regex for a caller's glob, in which `?` and `[..]` match one character. A glob that cannot
/// be parsed, such as one that ends in a backslash, is matched literally.
pub fn translate(glob: &str) -> String {
    // An escaped backslash is matched too, so that an `x` after it is not taken for an escape.
    static ESCAPED_BYTES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\\\|(?:\\x[0-9a-f]{2})+").expect("it is valid"));

    let Some(regex) = translate_bytewise(&for_globset(glob)) else { return regex::escape(glob) };
    if glob.is_ascii() {
        return regex;
    }
    let to_characters = |found: &Captures| match hex::decode(found[0].replace(r"\x", "")) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => found[0].to_owned(),
    };
    ESCAPED_BYTES.replace_all(&regex, to_characters).into_owned()
}

/// The regex for a glob in which `?` and `[..]` match one byte, as they do in Git.
pub fn translate_bytewise(glob: &str) -> Option<String> {
    let mut builder = GlobBuilder::new(glob);
    builder.literal_separator(true).backslash_escape(true).allow_unclosed_class(true);
    let parsed = builder.build().ok()?;
    let regex = parsed.regex().strip_prefix("(?-u)^")?.strip_suffix('$')?;
    // `globset` has one spelling for a `**` at the start, and another for one in the middle.
    Some(regex.replace("(?:/?|.*/)", ANY_FOLDERS).replace("(?:/|/.*/)", &format!("/{ANY_FOLDERS}")))
}

/// Rewrites the parts of a glob that `globset` would read differently from Git and our manual.
pub fn for_globset(glob: &str) -> String {
    let characters: Vec<char> = glob.chars().collect();
    let (mut respelt, mut rest) = (String::with_capacity(glob.len()), &characters[..]);
    loop {
        rest = match rest {
            [] => return respelt,
            ['\\', escaped, after @ ..] => {
                respelt.extend(['\\', *escaped]);
                after
            }
            // Escape braces, which are literal in Git but which `globset` reads as alternatives.
            [brace @ ('{' | '}'), after @ ..] => {
                respelt.extend(['\\', *brace]);
                after
            }
            ['[', inside @ ..] if let Some((class, after)) = respell_class(inside) => {
                respelt.push_str(&class);
                after
            }
            [other, after @ ..] => {
                respelt.push(*other);
                after
            }
        };
    }
}

/// Rewrites a character class for `globset`. Takes the text after a `[`, and returns the class and
/// the text after it, or `None` if the class is not closed.
///
/// A `-` that makes no forward range, as the second does in `[a-z-_]`, is a plain hyphen. `globset`
/// agrees only if it comes first or last, so it is moved there.
fn respell_class(inside: &[char]) -> Option<(String, &[char])> {
    let (negation, inside) = match inside {
        ['!' | '^', rest @ ..] => ("!", rest),
        _ => ("", inside),
    };
    // A `]` that comes first is a member of the class, not its end.
    let end = 1 + inside.get(1..)?.iter().position(|it| *it == ']')?;
    let (mut members, mut has_hyphen, mut rest) = (String::new(), false, &inside[..end]);
    while let [first, after @ ..] = rest {
        let (mut low, high, after) = match after {
            ['-', high, after @ ..] if first <= high => (*first, *high, after),
            _ => (*first, *first, after),
        };
        if low == '-' {
            (has_hyphen, low) = (true, '.');
        }
        if low == high {
            members.push(low);
        } else if low < high {
            members.extend([low, '-', high]);
        }
        rest = after;
    }
    if has_hyphen {
        members.insert(if members.starts_with(']') { members.len() } else { 0 }, '-');
    }
    Some((format!("[{negation}{members}]"), &inside[end + 1..]))
}
