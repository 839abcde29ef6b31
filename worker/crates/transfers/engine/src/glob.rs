//! Globs as regular expressions, in the dialect that Rust and Python share, so
//! that both sides of a sync select by the very same rules.

/// Any number of folders, or none.
pub const ANY_FOLDERS: &str = "(?:.*/)?";

const NAMED_CLASSES: [(&str, &str); 8] = [
    ("[:alnum:]", "0-9A-Za-z"),
    ("[:alpha:]", "A-Za-z"),
    ("[:blank:]", r"\t\x20"),
    ("[:digit:]", "0-9"),
    ("[:lower:]", "a-z"),
    ("[:space:]", r"\t-\r\x20"),
    ("[:upper:]", "A-Z"),
    ("[:xdigit:]", "0-9A-Fa-f"),
];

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
            ('[', _)
                if tail.contains(&']')
                    && let Some((class, tail)) = class(tail) =>
            {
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
    let (mut class, mut members) = (opening.to_owned(), glob);
    loop {
        let is_next = |name: &str| members.iter().copied().take(name.len()).eq(name.chars());
        let named = NAMED_CLASSES.iter().find(|(name, _)| is_next(name));
        members = match members {
            [']', rest @ ..] if members.len() < glob.len() => return Some((class + "]", rest)),
            _ if let Some((name, set)) = named => {
                class += set;
                &members[name.len()..]
            }
            [low, '-', high, rest @ ..] if low <= high && *high != ']' => {
                // Not even a range takes in the `/` between names.
                for (low, high) in [(*low, '.'.min(*high)), ('0'.max(*low), *high)] {
                    class.extend(
                        (low <= high).then(|| format!("{}-{}", escaped(low), escaped(high))),
                    );
                }
                rest
            }
            [one, rest @ ..] => {
                class += &escaped(*one);
                rest
            }
            [] => return None,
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
