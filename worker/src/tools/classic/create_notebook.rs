use std::path::PathBuf;

use base::Result;
use notebook::{CellType, Document};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::render::Reply;
use crate::tools::{Call, Effect, Tool};

/// Create a local Python notebook, and any missing parent folders. Never overwrites.
#[derive(Deserialize, JsonSchema)]
pub struct CreateNotebook {
    /// Path of the new file, ending in .ipynb.
    path: String,
    /// The source of each code cell.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    code_cells: Vec<String>,
}

/// A new notebook.
#[derive(Serialize)]
pub struct Created {
    notebook_path: PathBuf,
    cells: usize,
    cell_ids: Vec<String>,
}

impl Tool for CreateNotebook {
    const NAME: &str = "colab_create_notebook";
    const EFFECT: Effect = Effect::Adds;
    type Output = Created;

    async fn call(self, call: &Call) -> Result<Reply<Created>> {
        let path = call.runs.notebooks.path(&self.path)?;
        let mut document = Document::default();
        tokio::task::block_in_place(|| {
            for (index, source) in self.code_cells.iter().enumerate() {
                document.insert(index, CellType::Code, source);
            }
            call.runs.notebooks.create(&path, &document)
        })?;
        let cell_ids = document.cells().iter().map(|cell| cell.id().to_owned()).collect();
        Ok(Reply::new(Created { notebook_path: path, cells: self.code_cells.len(), cell_ids }))
    }
}
