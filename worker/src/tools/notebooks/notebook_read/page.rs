//! The types for one page of a `colab_notebook_read` reply.

use serde::Serialize;
use serde_json::Value;
use serde_with_macros::skip_serializing_none;

use crate::render::notebook::Heading;
use crate::render::{Room, Shortened};
use crate::tools::shared::selectors::Selected;

/// The cells that fit in one reply, and the offset at which the next page starts.
#[derive(Default)]
pub struct Page {
    pub cells: Vec<CellView>,
    pub next_offset: Option<usize>,
}

/// A cell on a page.
#[derive(Serialize)]
pub struct CellView {
    #[serde(flatten)]
    pub heading: Heading,
    /// `None` if the page shows only earlier versions of the cell.
    #[serde(flatten)]
    pub content: Option<Content>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Version>,
}

/// What a page shows of a cell, which depends on what the call asked for.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Content {
    Outline {
        preview: String,
        lines: usize,
        #[serde(flatten)]
        facts: Box<Facts>,
    },
    Matches {
        match_count: usize,
        matches: Vec<MatchedLine>,
    },
    Whole {
        #[serde(flatten)]
        facts: Box<Facts>,
        #[serde(flatten)]
        body: Body,
    },
    OneOutput {
        outputs: [OutputText; 1],
    },
}

/// A cell's counts and labels, which are shown beside its source.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Facts {
    pub execution_count: Option<u64>,
    pub output_count: Option<usize>,
    pub history_count: Option<usize>,
    #[serde(flatten)]
    pub labels: Shortened<Labels>,
}

/// A cell's exception name, tags and attachment names. They are grouped to be shortened together,
/// as each may be of any length.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Labels {
    /// The name of the exception in the cell's outputs, if there is one.
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<String>,
}

/// A line that a search found.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct MatchedLine {
    /// The index of the cell output that has the line. `None` if the line is in the cell's source.
    pub output: Option<usize>,
    pub line: usize,
    pub text: String,
}

/// The source of a cell or of an earlier version, and its outputs if they are wanted.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Body {
    pub source: String,
    /// Where `source` starts in the full source. This and `source_bytes` are given only if `source`
    /// is incomplete.
    pub source_offset: Option<usize>,
    pub source_bytes: Option<usize>,
    #[serde(flatten)]
    pub outputs: Option<Selected>,
}

/// An earlier version of a cell.
#[derive(Serialize)]
pub struct Version {
    #[serde(flatten)]
    pub facts: VersionFacts,
    #[serde(flatten)]
    pub body: Body,
}

/// Details of an earlier version of a cell, read from the cell's metadata. They stay untyped JSON,
/// as any editor may have written them.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct VersionFacts {
    pub version: usize,
    pub replaced_at: Option<Value>,
    pub cell_type: Option<Value>,
    pub execution_count: Option<Value>,
    pub output_count: usize,
}

/// Part of the text of one output.
#[derive(Serialize)]
pub struct OutputText {
    #[serde(flatten)]
    pub position: OutputPosition,
    pub text: String,
}

/// Which cell output a piece of text is from, and the piece's byte offset in that output.
#[derive(Serialize)]
pub struct OutputPosition {
    pub index: usize,
    pub output_type: Value,
    pub text_offset: usize,
    pub text_bytes: usize,
}

impl CellView {
    pub fn new(heading: Heading, content: Content) -> Self {
        Self { heading, content: Some(content), history: Vec::new() }
    }

    /// The outputs that are shown beside the cell's source.
    pub fn outputs(&self) -> &[Value] {
        match &self.content {
            Some(Content::Whole { body: Body { outputs: Some(selected), .. }, .. }) => {
                &selected.outputs
            }
            _ => &[],
        }
    }

    pub fn has_cut_output(&self) -> bool {
        match &self.content {
            Some(Content::OneOutput { outputs: [output] }) => has_cut_mark(&output.text),
            _ => self.outputs().iter().any(|output| has_cut_mark(&output.to_string())),
        }
    }
}

fn has_cut_mark(text: &str) -> bool {
    text.contains("[colab-mcp: ") && text.contains(" left out]")
}

/// Returns how many bytes of `text` fit in `room`, ending at a line break unless a line is very
/// long.
pub fn fitting(text: &str, room: Room) -> usize {
    let mut used = 0;
    let over = text.char_indices().find(|(at, character)| {
        used += room.text_size(character.encode_utf8(&mut [0; 4]));
        // However small the size limit, take at least one character so that paging advances.
        used > room.bytes() && *at > 0
    });
    over.map_or(text.len(), |(end, _)| {
        text[..end].rfind('\n').map(|at| at + 1).filter(|line| *line > end / 2).unwrap_or(end)
    })
}
