use base::Result;
use notebook::{Cell, CellType, Document};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::render::Reply;
use crate::tools::{Call, Effect, Tool};

/// Create a local Python notebook, and its folders. Never overwrites.
#[derive(Deserialize, JsonSchema)]
pub struct CreateNotebook {
    /// Path of the new file, ending in .ipynb.
    path: String,
    /// The source of each code cell.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    code_cells: Vec<String>,
}

impl Tool for CreateNotebook {
    const NAME: &str = "colab_create_notebook";
    const EFFECT: Effect = Effect::Adds;

    async fn call(self, call: &Call) -> Result<Reply> {
        let path = call.runs.notebooks.path(&self.path)?;
        let mut document = Document::default();
        tokio::task::block_in_place(|| {
            for (index, source) in self.code_cells.iter().enumerate() {
                document.insert(index, CellType::Code, source);
            }
            call.runs.notebooks.create(&path, &document)
        })?;
        let ids: Value = document.cells().iter().map(Cell::id).collect();
        Ok(Reply::new(
            json!({"notebook_path": path, "cells": self.code_cells.len(), "cell_ids": ids}),
        ))
    }
}
