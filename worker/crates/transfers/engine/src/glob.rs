//! Globs as regular expressions that Rust and Python both understand.
//!
//! `globset` parses every glob. The agent has only Python's standard library, so it is sent the
//! resulting expressions, and both sides of a sync select by the same rules.

use std::sync::LazyLock;

use globset::GlobBuilder;
use regex::{Captures, Regex};

/// Any number of folders, or none. The agent looks for this text to limit its backtracking.
pub const ANY_FOLDERS: &str = "(?:.*/)?";

/// The expression for a caller's glob, in which `?` and `[..]` match one character.
/// A glob with a backward range, such as `[z-a]`, stands for its own text.
pub fn translate(glob: &str) -> String {
    // An escaped backslash is matched too, so that an `x` after it is not taken for an escape.
    static ESCAPED_BYTES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\\\|(?:\\x[0-9a-f]{2})+").expect("it is valid"));

    let Some(regex) = translate_bytewise(&escape_braces(glob)) else { return regex::escape(glob) };
    if glob.is_ascii() {
        return regex;
    }
    let to_characters = |found: &Captures| match hex::decode(found[0].replace(r"\x", "")) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => found[0].to_owned(),
    };
    ESCAPED_BYTES.replace_all(&regex, to_characters).into_owned()
}

/// The expression for a glob in which `?` and `[..]` match one byte, as they do in Git.
pub fn translate_bytewise(glob: &str) -> Option<String> {
    let mut builder = GlobBuilder::new(glob);
    builder.literal_separator(true).backslash_escape(true).allow_unclosed_class(true);
    let parsed = builder.build().ok()?;
    let regex = parsed.regex().strip_prefix("(?-u)^")?.strip_suffix('$')?;
    // `globset` has one spelling for a `**` at the start, and another for one in the middle.
    Some(regex.replace("(?:/?|.*/)", ANY_FOLDERS).replace("(?:/|/.*/)", &format!("/{ANY_FOLDERS}")))
}

/// `globset` reads `{a,b}` as a choice. In our patterns and in Git's, braces are plain text.
pub fn escape_braces(glob: &str) -> String {
    let mut escaped = String::with_capacity(glob.len());
    let mut follows_backslash = false;
    for character in glob.chars() {
        if matches!(character, '{' | '}') && !follows_backslash {
            escaped.push('\\');
        }
        escaped.push(character);
        follows_backslash = character == '\\' && !follows_backslash;
    }
    escaped
}
