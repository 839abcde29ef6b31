//! The most useful thing in a MIME bundle that a model can read.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::{html, mime};

const PICTURES: [&str; 2] = ["image/png", "image/jpeg"];
const PLAIN: &str = "text/plain";
/// What may stand in for an object's repr, best first.
const RICH: [&str; 5] =
    ["text/markdown", "application/json", "text/latex", "text/html", "image/svg+xml"];

const ENCODED: &str = "[encoded data]";
/// Anything shorter may be a hash or a key that the reader asked for.
const SHORTEST_BASE64: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readable {
    /// `image/png` or `image/jpeg`, and the picture in base64.
    pub picture: Option<(&'static str, String)>,
    /// The type that the text came from, and the text, free of encoded data.
    pub text: Option<(String, String)>,
}

/// Picks a picture and a text from the `data` of a result or a display.
pub fn readable(bundle: &Map<String, Value>) -> Readable {
    let picture = PICTURES.into_iter().find_map(|mime| {
        let encoded = mime::text(bundle.get(mime)?);
        (!encoded.is_empty()).then(|| (mime, encoded.into_owned()))
    });
    let read = |mime: &str| {
        let text = as_text(mime, bundle.get(mime)?);
        (!text.trim().is_empty()).then(|| (mime.to_owned(), without_encoded_data(text)))
    };
    let text = match read(PLAIN) {
        Some(plain) if !is_bare_repr(&plain.1) => Some(plain),
        repr => RICH.into_iter().find_map(read).or(repr),
    };
    if text.is_some() || picture.is_some() {
        return Readable { picture, text };
    }
    let others = || bundle.keys().filter(|mime| *mime != PLAIN);
    let text = others()
        .filter(|mime| mime.starts_with("text/") || mime::is_json(mime))
        .find_map(|mime| read(mime))
        .or_else(|| others().next().map(|mime| (mime.clone(), format!("[{mime} output]"))));
    Readable { picture, text }
}

fn as_text(mime: &str, value: &Value) -> String {
    match mime {
        "text/html" | "image/svg+xml" => html::to_text(&mime::text(value)),
        _ if mime::is_json(mime) && !value.is_string() => value.to_string(),
        _ => mime::text(value).into_owned(),
    }
}

/// Such as `<IPython.core.display.HTML object>` or `<Styler at 0x7f3a>`.
fn is_bare_repr(text: &str) -> bool {
    let text = text.trim();
    text.starts_with('<') && text.ends_with('>') && !text.contains('\n')
}

fn without_encoded_data(mut text: String) -> String {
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
    // On one line, or wrapped as by `base64.encodebytes`.
    static BASE64: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?xm) [A-Za-z0-9+/]{60,} (?: (?: \r?\n | \\n ) [A-Za-z0-9+/]{60,} )*
              (?: ={1,2} | (?: \r?\n | \\n ) [A-Za-z0-9+/]+ (?: ={1,2} | $ ) )?",
        )
    });

    // The guards spare a short result the cost of compiling the patterns.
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

/// Tells base64 from a long number, a hex digest, a gene or a list of paths.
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
