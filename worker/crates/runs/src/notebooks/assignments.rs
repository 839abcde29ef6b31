//! Finds the cell that would overwrite an injected parameter.
//!
//! This parses only Python's top-level statements. Where it is unsure whether a name is read, it
//! assumes so, because a wrong "never read" would make the caller refuse a valid run.

use std::sync::LazyLock;

use regex::Regex;

/// Cell magics whose body is run as the notebook's own Python.
const TRANSPARENT_MAGICS: [&str; 2] = ["%%time", "%%capture"];
/// Code that can read any variable without naming it.
const READS_ANY: [&str; 6] = ["globals()", "locals()", "vars()", "eval(", "exec(", "%run"];
const BLOCK_KEYWORDS: [&str; 11] =
    ["if", "elif", "else", "for", "while", "try", "except", "finally", "with", "def", "class"];

pub struct Overwrite {
    /// The index, among the cells that were searched, of the cell that assigns the name.
    pub cell: usize,
    /// Whether any code may have read the name before that assignment.
    pub may_be_read: bool,
}

/// The first of `cells` that gives `name` a value which does not depend on its old one.
pub fn first_overwrite(name: &str, cells: &[&str]) -> Option<Overwrite> {
    let mut may_be_read = false;
    for (cell, code) in cells.iter().enumerate() {
        for statement in statements(code) {
            let (targets, value) = split_assignment(&statement);
            let reads_any = READS_ANY.iter().any(|call| value.contains(call));
            if reads_any || is_mentioned(name, value) {
                may_be_read = true;
            } else if targets.contains(&name) {
                return Some(Overwrite { cell, may_be_read });
            }
        }
    }
    None
}

/// Whether the code mentions `name` anywhere but as the target of a top-level assignment.
pub fn may_read(name: &str, code: &str) -> bool {
    statements(code).iter().any(|statement| is_mentioned(name, split_assignment(statement).1))
}

/// Whether the code has this name as a whole word.
pub fn is_mentioned(name: &str, code: &str) -> bool {
    code.split(|it: char| it.is_ascii() && !it.is_ascii_alphanumeric() && it != '_')
        .any(|word| word == name)
}

/// The names that an unindented statement assigns, and the rest of it.
fn split_assignment(statement: &str) -> (Vec<&str>, &str) {
    static TARGETS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(\w+(?:\s*,\s*\w+)*)\s*(?::[^=]+)?=").expect("the pattern is valid")
    });
    let (mut targets, mut rest) = (Vec::new(), statement);
    while !opens_block(rest)
        && let Some(found) = TARGETS.captures(rest)
        && let (whole, [names]) = found.extract()
        && !rest[whole.len()..].starts_with('=')
    {
        targets.extend(names.split(',').map(str::trim));
        rest = rest[whole.len()..].trim_start();
    }
    (targets, rest)
}

fn opens_block(statement: &str) -> bool {
    let first_word = statement.split(|it: char| !it.is_alphanumeric() && it != '_').next();
    first_word.is_some_and(|word| BLOCK_KEYWORDS.contains(&word))
}

/// Splits a cell into statements, without comments. A statement in a block keeps its indentation.
fn statements(code: &str) -> Vec<String> {
    let first_word = code.split_whitespace().next().unwrap_or_default();
    if first_word.starts_with("%%") && !TRANSPARENT_MAGICS.contains(&first_word) {
        return vec![code.to_owned()];
    }
    let (mut statements, mut current) = (Vec::new(), String::new());
    let (mut depth, mut rest) = (0_usize, code);
    while let Some(character) = rest.chars().next() {
        let length = match character {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '\'' | '"' => string_length(rest),
            '\\' if rest.starts_with("\\\n") => 2,
            _ => character.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        match character {
            '#' => {}
            '\n' if depth == 0 => statements.push(std::mem::take(&mut current)),
            ';' if depth == 0 && is_simple(&current) => {
                statements.push(std::mem::take(&mut current));
                rest = rest.trim_start_matches(' ');
            }
            '(' | '[' | '{' => {
                depth += 1;
                current.push_str(token);
            }
            ')' | ']' | '}' => {
                depth = depth.saturating_sub(1);
                current.push_str(token);
            }
            _ => current.push_str(token),
        }
    }
    statements.push(current);
    statements
}

/// Whether a semicolon after this statement starts a new top-level Python statement.
fn is_simple(statement: &str) -> bool {
    !statement.starts_with([' ', '\t', '!', '%']) && !opens_block(statement)
}

/// The length of the string literal that `code` begins with.
fn string_length(code: &str) -> usize {
    let is_triple = code.starts_with("'''") || code.starts_with("\"\"\"");
    let quote = if is_triple { &code[..3] } else { &code[..1] };
    let mut is_escaped = false;
    for (at, character) in code.char_indices().skip(quote.len()) {
        if !is_escaped && code[at..].starts_with(quote) {
            return at + quote.len();
        }
        // An apostrophe in a `!command` must not swallow the lines after it.
        if !is_escaped && !is_triple && character == '\n' {
            return at;
        }
        is_escaped = !is_escaped && character == '\\';
    }
    code.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_lost_only_to_an_assignment_that_always_runs_before_any_read() {
        let is_lost = |code| first_overwrite("x", &[code]).is_some_and(|it| !it.may_be_read);
        for code in [
            "x = 1 #@param {type: 'integer'}",
            "# x is the rate\nx: float=1\nprint(x)",
            "y, x = 1, 2",
            "y = x = (\n1)",
            "y = 'é'; x = 2",
            "!echo it's\nx = 1",
            "%%time\r\nx = 1\r\n",
        ] {
            assert!(is_lost(code), "{code}");
        }
        for code in [
            "x == 1",
            "x += 1",
            "x = int(x)",
            "x = (\n  x or 1)",
            "print(f'{x}')\nx = 1",
            "if y:\n    x = 1",
            "if y: z = 1; x = 1",
            "try: y = x = 1",
            "f(\nx=1)",
            "y = '''\nx = 1\n'''",
            "y.x = 1\nxy = 1",
            "%run -i setup.py\nx = 1",
            "%%writefile a.py\nx = 1",
            "!cd a; x=1 make",
        ] {
            assert!(!is_lost(code), "{code}");
        }
    }
}
