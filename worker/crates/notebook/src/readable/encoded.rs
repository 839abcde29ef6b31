//! Finds encoded data in text, to hide it or to take a file out of it.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const ENCODED: &str = "[encoded data]";
/// The shortest run of base64 that is hidden. A shorter one may be a hash or a key that the reader
/// asked for.
const SHORTEST_BASE64: usize = 200;

/// The MIME type and the base64 payload of each `data:` URI in the text.
pub(super) fn embedded(text: &str) -> impl Iterator<Item = (&str, &str)> {
    static URI: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"data:([a-z]+/[a-zA-Z0-9.+-]+)(?:;[a-zA-Z0-9=-]+)*?;base64,([A-Za-z0-9+/= \r\n]+)")
    });
    let found = text.contains(";base64,").then(|| URI.captures_iter(text));
    found.into_iter().flatten().map(|uri| uri.extract().1).map(|[mime, base64]| (mime, base64))
}

/// The text with a mark in place of each data URI, SVG path and run of base64.
pub fn without_encoded_data(mut text: String) -> String {
    static DATA_URI: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?x) (?-u:\b) data: [a-z]+ / [a-zA-Z0-9.+-]+ (?: ; [a-zA-Z0-9=-]+ )*?
               (?: ;base64, \x20? (?: [A-Za-z0-9+/]{60,} (?: \r?\n | \\n ) )* [A-Za-z0-9+/=%]*
                 | , [^\t\n\r\x20"')]* )"#,
        )
    });
    static SVG_PATH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?-u:\b)(d=\\?["'])[Mm][ 0-9.-][0-9.,+ \t\r\n\\nMLHVCSQTAZmlhvcsqtaze-]{8,}"#)
    });
    // Matches base64 on one line, or wrapped as by `base64.encodebytes`.
    static BASE64: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?xm) [A-Za-z0-9+/]{60,} (?: (?: \r?\n | \\n ) [A-Za-z0-9+/]{60,} )*
              (?: ={1,2} | (?: \r?\n | \\n ) [A-Za-z0-9+/]+ (?: ={1,2} | $ ) )?",
        )
    });

    // Test for each kind of data first, so that most short texts avoid compiling the regexes.
    if text.contains("data:") {
        text = DATA_URI.replace_all(&text, ENCODED).into_owned();
    }
    if text.contains("<path") {
        text = SVG_PATH.replace_all(&text, format!("${{1}}{ENCODED}")).into_owned();
    }
    if text.len() >= SHORTEST_BASE64 {
        let hide = |run: &Captures| if is_base64(&run[0]) { ENCODED } else { &run[0] }.to_owned();
        text = BASE64.replace_all(&text, hide).into_owned();
    }
    text
}

/// Tells base64 from a long number, a hex digest, a DNA sequence or a list of paths.
fn is_base64(run: &str) -> bool {
    let count = |class: fn(&u8) -> bool| run.bytes().filter(class).count();
    run.len() >= SHORTEST_BASE64
        && count(u8::is_ascii_uppercase) > run.len() / 5
        && count(u8::is_ascii_lowercase) > 0
        && count(u8::is_ascii_digit) > 0
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are constants, and tested")
}
