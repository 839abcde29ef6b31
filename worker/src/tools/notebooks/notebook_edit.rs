mod apply;

use std::path::PathBuf;

use apply::Batch;
use base::{Error, Result};
use notebook::CellType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::render::Reply;
use crate::tools::shared::arguments::CellName;
use crate::tools::{Call, Effect, Tool};

/// Edit a local notebook's cells and return a diff. If one edit fails, none is saved. Changing a
/// cell's source clears its outputs. Prefer the patch op over replace.
#[derive(Deserialize, JsonSchema)]
pub struct NotebookEdit {
    /// Path of a local .ipynb.
    path: String,
    /// The edits, applied in order.
    #[schemars(length(min = 1, max = 1000))]
    edits: Vec<Edit>,
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    /// The kind of edit.
    op: Op,
    /// The cell's id or index. insert adds after this cell; clear_outputs defaults to all cells.
    cell: Option<CellName>,
    /// For insert and move: the new index; -1 is last.
    index: Option<i64>,
    /// The cell's new type, for insert (default code) and replace.
    cell_type: Option<Type>,
    /// The new source, for insert and replace.
    source: Option<String>,
    /// For patch: the text to replace, which must occur once in the cell.
    old: Option<String>,
    /// For patch: the replacement text.
    new: Option<String>,
    /// Fail unless the cell still has this source_hash, from colab_notebook_read.
    expected_source_hash: Option<String>,
    /// Keep the old source and outputs in the cell's metadata.
    preserve_history: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Op {
    Insert,
    Replace,
    Patch,
    Delete,
    Move,
    ClearOutputs,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Type {
    Code,
    Markdown,
    Raw,
}

/// A notebook after its edits.
#[derive(Serialize)]
pub struct Edited {
    path: PathBuf,
    #[serde(flatten)]
    changes: apply::Changes,
}

impl Tool for NotebookEdit {
    const NAME: &str = "colab_notebook_edit";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Edited;

    async fn call(self, call: &Call) -> Result<Reply<Edited>> {
        let path = call.runs.notebooks.path(&self.path)?;
        for (number, edit) in self.edits.iter().enumerate() {
            if let Some((field, problem)) = edit.fault() {
                let name = format!("edits[{number}].{field}");
                return Err(Error::invalid(format!("`{name}` {problem}")).with("argument", name));
            }
        }
        let edited = call.runs.notebooks.change(&path, None, |it| Batch::apply(it, &self.edits));
        let changes = edited.await?;
        Ok(Reply::new(Edited { path, changes }))
    }
}

impl Edit {
    /// The cell that the edit targets. Except in an insert or a move, `index` can name it too.
    fn cell(&self) -> Option<CellName> {
        match (&self.cell, self.op) {
            (None, Op::Insert | Op::Move) => None,
            (None, _) => self.index.map(CellName::Index),
            (cell, _) => cell.clone(),
        }
    }

    /// Finds a field that is missing or would be ignored, and returns its name and the problem.
    fn fault(&self) -> Option<(&'static str, &'static str)> {
        use Op::*;
        let has_text = |field: &Option<String>| field.as_ref().is_some_and(|it| !it.is_empty());
        let (op, no_cell) = (self.op, self.cell().is_none());
        let is_whole = matches!(op, Insert | Replace);
        let (needed, misplaced) = ("is required by this `op`", "does not go with this `op`");
        let both = self.cell.is_some() && self.index.is_some();
        let faults = [
            (no_cell && !matches!(op, Insert | ClearOutputs), "cell", needed),
            (op == Move && self.index.is_none(), "index", needed),
            (op != Move && both, "index", "cannot be given beside `cell`, except to move it"),
            (op == Replace && self.source.is_none() && self.cell_type.is_none(), "source", needed),
            (!is_whole && has_text(&self.source), "source", misplaced),
            (!is_whole && op != Patch && self.cell_type.is_some(), "cell_type", misplaced),
            (op == Patch && !has_text(&self.old), "old", needed),
            (op == Patch && self.new.is_none(), "new", needed),
            (op != Patch && has_text(&self.old), "old", misplaced),
            (op != Patch && has_text(&self.new), "new", misplaced),
            (
                no_cell && has_text(&self.expected_source_hash),
                "expected_source_hash",
                "needs a `cell`",
            ),
            (
                matches!(op, Insert | Move) && self.preserve_history == Some(true),
                "preserve_history",
                misplaced,
            ),
            (
                op == Delete && self.preserve_history == Some(true),
                "preserve_history",
                "cannot keep a deleted cell, as history is stored in the cell",
            ),
        ];
        faults.into_iter().find_map(|(holds, field, problem)| holds.then_some((field, problem)))
    }
}

impl From<Type> for CellType {
    fn from(given: Type) -> Self {
        match given {
            Type::Code => Self::Code,
            Type::Markdown => Self::Markdown,
            Type::Raw => Self::Raw,
        }
    }
}
