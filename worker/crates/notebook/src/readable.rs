//! Picks, from a Jupyter output's MIME bundle, the content most useful to a language model.

mod chart;
mod colab;
mod encoded;
mod widget;

use serde_json::{Map, Value};

pub use self::encoded::without_encoded_data;
pub use self::widget::{WIDGET_STATE, WIDGET_VIEW, widget_text};
use crate::{html, mime};

type Bundle = Map<String, Value>;

const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PLAIN: &str = "text/plain";
const MARKDOWN: &str = "text/markdown";
const HTML: &str = "text/html";
const SVG: &str = "image/svg+xml";
const SCRIPTS: [&str; 2] = ["application/javascript", "text/javascript"];
/// The MIME types to show instead when the plain text is only a default repr, best first.
const RICH: [&str; 5] = [MARKDOWN, "application/json", "text/latex", HTML, SVG];
const SCRIPT_BYTES: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readable {
    /// The MIME type of a raster picture, and the picture in base64.
    pub picture: Option<(&'static str, String)>,
    /// The MIME type that the text came from, and the text, with encoded data such
    /// as base64 hidden.
    pub text: Option<(String, String)>,
    /// Content that only a person or a program can open. Unset if there is a picture.
    pub file: Option<OutputFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputFile {
    pub mime: String,
    pub content: String,
    pub is_base64: bool,
}

impl OutputFile {
    /// A file extension for the MIME type. It is only letters and digits, as the type is untrusted.
    pub fn extension(&self) -> &str {
        let subtype = self.mime.split_once('/').map_or("", |(_, subtype)| subtype);
        match (self.mime.as_str(), subtype.trim_start_matches("x-")) {
            (SVG, _) => "svg",
            ("audio/mpeg", _) => "mp3",
            ("video/quicktime", _) => "mov",
            (_, subtype) if subtype.ends_with("json") => "json",
            (_, name) if name.len() <= 8 && is_word(name) => name,
            _ => "bin",
        }
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Picks a picture or a file, and a text, from the `data` of a result or a display.
pub fn readable(bundle: &Bundle) -> Readable {
    let picture = picture(bundle);
    let file = if picture.is_none() { file(bundle) } else { None };
    let mut text = text(bundle);
    if text.is_none() && picture.is_none() {
        let other = bundle.keys().find(|mime| *mime != PLAIN);
        text = other.map(|mime| (mime.clone(), format!("[{mime} output]")));
    }
    Readable { picture, text, file }
}

fn picture(bundle: &Bundle) -> Option<(&'static str, String)> {
    let sent = PICTURES.into_iter().find_map(|mime| Some((mime, filled(bundle, mime)?)));
    sent.or_else(|| {
        embedded(bundle, |mime, base64| {
            Some((PICTURES.into_iter().find(|known| *known == mime)?, base64.to_owned()))
        })
    })
}

fn file(bundle: &Bundle) -> Option<OutputFile> {
    let file =
        |mime: &str, content, is_base64| OutputFile { mime: mime.into(), content, is_base64 };
    let sent = |mime: &str, is_base64| Some(file(mime, filled(bundle, mime)?, is_base64));
    let mut types = bundle.keys();
    // HTML that a browser would have to draw, such as a map or a chart, is returned as a file.
    let page = || {
        let page = sent(HTML, false)?;
        let is_active = ["<script", "<iframe", "<svg"].iter().any(|it| page.content.contains(it));
        (is_active && html::to_text(&page.content).is_empty()).then_some(page)
    };
    sent(SVG, false)
        .or_else(|| types.clone().filter(|it| is_binary(it)).find_map(|it| sent(it, true)))
        .or_else(|| sent(types.find(|it| chart::is_chart(it))?, false))
        .or_else(|| embedded(bundle, |mime, base64| Some(file(mime, base64.to_owned(), true))))
        .or_else(page)
}

fn is_binary(mime: &str) -> bool {
    let kinds = ["audio/", "video/", "image/", "application/pdf", "application/octet-stream"];
    mime != SVG && kinds.iter().any(|kind| mime.starts_with(kind))
}

/// The first `data:` URI in the bundle's markup that `take` accepts, as IPython's `Audio` and
/// `Video` send. Outputs with real plain text are skipped: there it may be just a table's icon.
fn embedded<T>(bundle: &Bundle, take: impl Fn(&str, &str) -> Option<T>) -> Option<T> {
    if read(bundle, PLAIN).is_some_and(|(_, plain)| !is_bare_repr(&plain)) {
        return None;
    }
    [HTML, MARKDOWN].into_iter().find_map(|markup| {
        let markup = mime::text(bundle.get(markup)?);
        let mut media =
            encoded::embedded(&markup).filter(|(mime, _)| is_binary(mime) || *mime == SVG);
        media.find_map(|(mime, base64)| take(mime, base64))
    })
}

fn text(bundle: &Bundle) -> Option<(String, String)> {
    let read = |mime: &str| read(bundle, mime);
    // Prefer a chart's specification, since its plain text says only that it could not be drawn.
    if let Some(chart) = bundle.keys().filter(|it| chart::is_chart(it)).find_map(|it| read(it)) {
        return Some(chart);
    }
    let unfamiliar = || {
        let is_text = |mime: &&String| mime.starts_with("text/") || mime::is_json(mime);
        let is_new =
            |mime: &&String| ![PLAIN, WIDGET_VIEW, colab::INTRINSIC].contains(&mime.as_str());
        bundle.keys().filter(is_text).filter(is_new).find_map(|mime| read(mime))
    };
    match read(PLAIN) {
        // pandas wraps a wide table into blocks of columns, which splits each row, so prefer the
        // HTML.
        Some(plain) if plain.1.contains("  \\\n") => read(HTML).or(Some(plain)),
        Some(plain) if !is_bare_repr(&plain.1) => Some(plain),
        repr => RICH.into_iter().chain(SCRIPTS).find_map(read).or_else(unfamiliar).or(repr),
    }
}

fn read(bundle: &Bundle, mime: &str) -> Option<(String, String)> {
    let value = bundle.get(mime)?;
    let text = match mime {
        HTML | SVG => html::to_text(&mime::text(value)),
        _ if SCRIPTS.contains(&mime) => script(mime::text(value).trim()),
        colab::DISPLAY_DATA => colab::pip_warning(value).unwrap_or_else(|| value.to_string()),
        _ if chart::is_chart(mime) => chart::outline(value),
        _ if mime::is_json(mime) && !value.is_string() => value.to_string(),
        _ => mime::text(value).into_owned(),
    };
    (!text.trim().is_empty()).then(|| (mime.to_owned(), without_encoded_data(text)))
}

fn filled(bundle: &Bundle, mime: &str) -> Option<String> {
    Some(mime::text(bundle.get(mime)?).into_owned()).filter(|content| !content.is_empty())
}

fn script(code: &str) -> String {
    let start = &code[..code.floor_char_boundary(SCRIPT_BYTES)];
    let more = if start.len() < code.len() { "..." } else { "" };
    format!("// Not run, as there is no browser.\n{start}{more}")
}

/// Whether the text is a default repr, such as `<IPython.core.display.HTML object>` or `<Styler at
/// 0x7f3a>`.
fn is_bare_repr(text: &str) -> bool {
    let text = text.trim();
    text.starts_with('<') && text.ends_with('>') && !text.contains('\n')
}
