//! HTML or SVG reduced to the text that it shows.

use html5gum::{DefaultEmitter, Token, Tokenizer};

const HIDDEN: &[&[u8]] = &[b"script", b"style", b"template", b"metadata", b"defs", b"iframe"];
const BLOCKS: &[&[u8]] = &[
    b"blockquote",
    b"br",
    b"caption",
    b"dd",
    b"details",
    b"div",
    b"dt",
    b"h1",
    b"h2",
    b"h3",
    b"h4",
    b"h5",
    b"h6",
    b"hr",
    b"li",
    b"p",
    b"pre",
    b"summary",
    b"table",
    b"text",
    b"title",
    b"tr",
];

/// One line for each block or table row, with ` | ` between a row's cells.
pub(crate) fn to_text(html: &str) -> String {
    let mut emitter = DefaultEmitter::<()>::default();
    // Without this, a `<` in a script would open a tag.
    emitter.naively_switch_states(true);
    let mut page = Page::default();
    for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
        match token {
            Token::StartTag(tag) if tag.name.as_slice() == b"a" => {
                let href = tag.attributes.iter().find(|(name, _)| name.as_slice() == b"href");
                let href = href.map(|(_, address)| String::from_utf8_lossy(address).into_owned());
                page.link =
                    href.filter(|it| it.starts_with("http")).map(|it| (page.text.len(), it));
            }
            Token::StartTag(tag) => page.open(&tag.name, tag.self_closing),
            Token::EndTag(tag) => page.close(&tag.name),
            Token::String(text) => page.write(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    page.text.trim_end().to_owned()
}

#[derive(Default)]
struct Page {
    text: String,
    hidden: usize,
    preformatted: usize,
    cells_in_row: usize,
    /// Where the open link's text begins, and its address.
    link: Option<(usize, String)>,
}

impl Page {
    fn open(&mut self, name: &[u8], self_closing: bool) {
        if BLOCKS.contains(&name) {
            self.end_line();
        }
        match name {
            _ if self_closing => {}
            b"pre" => self.preformatted += 1,
            b"tr" => self.cells_in_row = 0,
            b"li" => self.write("- "),
            b"td" | b"th" => {
                if self.cells_in_row > 0 {
                    self.write(" | ");
                }
                self.cells_in_row += 1;
            }
            _ if HIDDEN.contains(&name) => self.hidden += 1,
            _ => {}
        }
    }

    fn close(&mut self, name: &[u8]) {
        if BLOCKS.contains(&name) {
            self.end_line();
        }
        if let Some((start, address)) = self.link.take_if(|_| name == b"a") {
            // Keep the link's URL, which may appear nowhere else, as with an
            // experiment tracker's link.
            let words = self.text.get(start..).unwrap_or_default().trim();
            if !words.is_empty() && words != address {
                self.write(&format!(" ({address})"));
            }
        } else if name == b"pre" {
            self.preformatted = self.preformatted.saturating_sub(1);
        } else if HIDDEN.contains(&name) {
            self.hidden = self.hidden.saturating_sub(1);
        }
    }

    fn write(&mut self, text: &str) {
        if self.hidden > 0 {
            return;
        }
        for c in text.chars() {
            if self.preformatted > 0 || !c.is_whitespace() {
                self.text.push(c);
            } else if !self.at_line_start() && !self.text.ends_with(' ') {
                self.text.push(' ');
            }
        }
    }

    fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        if !self.at_line_start() {
            self.text.push('\n');
        }
    }

    fn at_line_start(&self) -> bool {
        self.text.is_empty() || self.text.ends_with('\n')
    }
}
