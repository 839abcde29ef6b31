//! Globs as regular expressions, in the dialect that Rust and Python share, so
//! that both sides of a sync select by the very same rules.

/// Any number of folders, or none.
pub const ANY_FOLDERS: &str = "(?:.*/)?";

/// `*`, `?` and `[..]` stay within a name. `**` as a whole name is any number of them.
pub fn translate(glob: &str) -> String {
    let mut regex = String::new();
    let mut names = glob.split('/').peekable();
    while let Some(name) = names.next() {
        match (name, names.peek().is_some()) {
            ("**", true) if regex.ends_with(ANY_FOLDERS) => {}
            ("**", true) => regex += ANY_FOLDERS,
            ("**", false) => regex += ".*",
            (name, more) => {
                translate_name(&name.chars().collect::<Vec<_>>(), &mut regex);
                regex.extend(more.then_some('/'));
            }
        }
    }
    regex
}

pub fn literal(text: &str) -> String {
    text.chars().map(escaped).collect()
}

fn translate_name(mut rest: &[char], regex: &mut String) {
    while let [first, tail @ ..] = rest {
        rest = tail;
        match (first, tail) {
            ('*', ['*', ..]) => {}
            ('*', _) => *regex += "[^/]*",
            ('?', _) => *regex += "[^/]",
            ('\\', [next, tail @ ..]) => {
                *regex += &escaped(*next);
                rest = tail;
            }
            ('[', _) if let Some((class, tail)) = class(tail) => {
                *regex += &class;
                rest = tail;
            }
            _ => *regex += &escaped(*first),
        }
    }
}

/// The class that begins after a `[`, and what follows it.
fn class(glob: &[char]) -> Option<(String, &[char])> {
    let (opening, glob) = match glob {
        ['!' | '^', rest @ ..] => ("[^/", rest),
        _ => ("[", glob),
    };
    let end = 1 + glob.get(1..)?.iter().position(|it| *it == ']')?;
    let (mut class, mut members) = (opening.to_owned(), &glob[..end]);
    loop {
        members = match members {
            [low, '-', high, rest @ ..] if low <= high => {
                class += &format!("{}-{}", escaped(*low), escaped(*high));
                rest
            }
            [one, rest @ ..] => {
                class += &escaped(*one);
                rest
            }
            [] => return Some((class + "]", &glob[end + 1..])),
        };
    }
}

fn escaped(character: char) -> String {
    match character {
        '/' | '_' => character.to_string(),
        _ if character.is_ascii() && !character.is_ascii_alphanumeric() => {
            format!("\\x{:02x}", character as u8)
        }
        _ => character.to_string(),
    }
}
