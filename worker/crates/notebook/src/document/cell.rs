//! One cell, with its text as the file has it.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::format::Format;
use super::json::{self, Json, Member};
use super::piece::Piece;
use super::source;

/// The key of a cell's metadata that lists its earlier versions.
const HISTORY: &str = "colab_mcp_history";

/// The types that a new cell can have. A file may hold others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    Code,
    Markdown,
    Raw,
}

impl CellType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::Markdown => "markdown",
            Self::Raw => "raw",
        }
    }
}

/// The first 12 hexadecimal digits of the text's SHA-256.
pub fn source_hash(source: &str) -> String {
    hex::encode(&Sha256::digest(source)[..6])
}

#[derive(Clone, Debug)]
pub struct Cell {
    pub(super) piece: Piece,
    pub(super) id: String,
    /// The index of the format 3 worksheet that holds the cell. It is always 0 in format 4.
    pub(super) sheet: usize,
    format: Format,
    cell_type: String,
    source: String,
}

impl Cell {
    pub(super) fn new(piece: Piece, format: Format, cell_type: String, source: String) -> Self {
        Self { piece, id: String::new(), sheet: 0, format, cell_type, source }
    }

    /// The cell's id. It is unique in the document, even if the file has no ids or repeats them.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn cell_type(&self) -> &str {
        &self.cell_type
    }

    pub fn is_code(&self) -> bool {
        self.cell_type == "code"
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn source_hash(&self) -> String {
        source_hash(&self.source)
    }

    pub fn metadata(&self, key: &str) -> Option<Value> {
        self.piece.value(&["metadata", key])
    }

    pub fn tags(&self) -> Vec<String> {
        let tags = list(self.metadata("tags"));
        tags.iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags().iter().any(|it| it == tag)
    }

    /// The names of the files that are embedded in the cell.
    pub fn attachments(&self) -> Vec<String> {
        let raw = self.piece.raw(&["attachments"]).unwrap_or_default();
        let members = Json::of(raw).object(&(0..raw.len())).into_iter().flat_map(|it| it.members);
        members.map(|member| member.name).collect()
    }

    pub fn execution_count(&self) -> Option<u64> {
        self.piece.raw(&[self.format.count_key()])?.parse().ok()
    }

    /// The cell's outputs in format 4, with lists of lines joined into strings, as
    /// kernels send them.
    pub fn outputs(&self) -> Vec<Value> {
        let raw = self.piece.raw(&["outputs"]).unwrap_or_default();
        let json = Json::of(raw);
        let member = |Member { name, value, .. }| {
            let is_printed = self.format == Format::V4 && name == "text";
            let printed = is_printed.then(|| json.joined(&value)).flatten();
            (name, printed.map_or_else(|| json::value(&raw[value]), Value::from))
        };
        let spans = json.array(&(0..raw.len())).unwrap_or_default();
        let outputs =
            spans.iter().map(|span| json.object(span).into_iter().flat_map(|it| it.members));
        outputs.map(|members| self.format.loaded(members.map(member).collect())).collect()
    }

    /// The number of outputs, and the name of any exception among them, without loading them.
    pub fn output_summary(&self) -> (usize, Option<String>) {
        let raw = self.piece.raw(&["outputs"]).unwrap_or_default();
        let json = Json::of(raw);
        let outputs = json.array(&(0..raw.len())).unwrap_or_default();
        let exception = outputs.iter().find_map(|it| json.string(json.object(it)?.get("ename")?));
        (outputs.len(), exception)
    }

    /// The cell's earlier versions, oldest first. Each has `cell_type`, `source`, `replaced_at`
    /// and, for code, `execution_count` and `outputs`, in the form of [`Self::outputs`].
    pub fn history(&self) -> Vec<Value> {
        let mut versions = list(self.metadata(HISTORY));
        versions.retain(Value::is_object);
        for version in &mut versions {
            version["source"] = crate::mime::text(&version["source"]).into();
            if let Some(Value::Array(outputs)) = version.get_mut("outputs") {
                outputs.iter_mut().for_each(|output| *output = Format::V4.loaded(output.take()));
            }
        }
        versions
    }

    pub fn history_count(&self) -> usize {
        let raw = self.piece.raw(&["metadata", HISTORY]).unwrap_or_default();
        Json::of(raw).array(&(0..raw.len())).map_or(0, |versions| versions.len())
    }

    /// Whether this is a code cell with outputs or an execution count.
    pub fn has_run(&self) -> bool {
        self.is_code() && !(self.is_blank("outputs") && self.is_blank(self.format.count_key()))
    }

    fn is_blank(&self, key: &str) -> bool {
        let inside = |raw: &str| raw.trim_start_matches(['[', '{']).trim_ascii_start().len();
        self.piece.raw(&[key]).is_none_or(|raw| raw == "null" || raw.len() > 1 && inside(raw) == 1)
    }

    pub(super) fn set_outputs(&mut self, outputs: Vec<Value>, execution_count: Option<u64>) {
        // Drop the old outputs first, so that old and new are never in memory together.
        self.piece.set_raw("outputs", "[]");
        self.piece.set(&[self.format.count_key()], &execution_count.into());
        let stored = outputs.into_iter().map(|output| self.format.stored(output));
        let raw =
            self.piece.layout().splitting(self.format).render_member("outputs", &stored.collect());
        self.piece.set_raw("outputs", &raw);
    }

    pub(super) fn set_source(&mut self, new: &str) {
        let key = self.format.source_key(self.is_code());
        let old = self.piece.raw(&[key]).unwrap_or("[]");
        let written = source::rewrite(old, new, self.format, &self.piece.layout());
        self.piece.set_raw(key, &written);
        new.clone_into(&mut self.source);
    }

    pub(super) fn set_type(&mut self, cell_type: CellType) {
        let source = self.piece.raw(&[self.format.source_key(self.is_code())]).map(str::to_owned);
        self.cell_type = cell_type.name().to_owned();
        self.piece.set(&["cell_type"], &cell_type.name().into());
        for key in self.format.forbidden_of_cell(self.is_code()) {
            self.piece.remove(key);
        }
        self.piece.remove("level");
        let key = self.format.source_key(self.is_code());
        self.piece.set_raw(key, source.as_deref().unwrap_or("[]"));
        self.complete();
    }

    pub(super) fn preserve(&mut self, time: &str) {
        let mut version =
            json!({"cell_type": self.cell_type, "source": self.source, "replaced_at": time});
        if self.is_code() {
            version["execution_count"] = self.execution_count().into();
            version["outputs"] = self.outputs().into();
        }
        self.piece.push(&["metadata", HISTORY], |layout| {
            layout.splitting(Format::V4).render(&version, 1)
        });
    }

    /// Adds the members that the cell's type requires, and drops empty members that it forbids.
    pub(super) fn complete(&mut self) {
        let mut required = self.format.required_of_cell(self.is_code());
        // For an unknown cell type, as from a later format version, only `metadata` is required.
        if !["code", "markdown", "raw", "heading"].contains(&self.cell_type()) {
            required.retain(|(key, _)| *key == "metadata");
        }
        self.piece.add_missing(required);
        if ["code", "markdown", "raw"].contains(&self.cell_type()) {
            for key in self.format.forbidden_of_cell(self.is_code()) {
                if self.is_blank(key) {
                    self.piece.remove(key);
                }
            }
        }
    }
}

fn list(value: Option<Value>) -> Vec<Value> {
    match value {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}
