//! How replies describe a notebook's run, a cell's identity and a paused session.

use std::path::PathBuf;

use base::time::Timestamp;
use model::notebook::{NotebookRun, Pause};
use model::{Run, Session};
use notebook::Cell;
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

/// The fields that only a notebook's run has. Cells are named by their index in the notebook.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Details {
    notebook_path: PathBuf,
    output_path: PathBuf,
    kernel: String,
    current_cell: Option<usize>,
    failed_cell: Option<usize>,
    failed_cell_id: Option<String>,
    outputs_saved: bool,
    /// The cells whose outputs were not saved to the notebook, as their source changed meanwhile.
    source_mismatch: Option<Vec<usize>>,
    /// The cells whose outputs were not saved, as a later run had already saved newer outputs.
    superseded: Option<Vec<usize>>,
    save_error: Option<String>,
}

/// A paused session, and the hardware that it will resume on.
#[derive(Serialize)]
pub struct PausedSession {
    session: String,
    notebook_path: PathBuf,
    accelerator: Option<String>,
    variant: Option<&'static str>,
    provider: String,
    paused_at: Option<Timestamp>,
}

/// The fields that a caller needs in order to edit a cell.
#[derive(Serialize)]
pub struct Heading {
    id: String,
    index: usize,
    pub cell_type: String,
    source_hash: String,
}

pub fn details(run: &Run) -> Option<Details> {
    let notebook = run.notebook()?;
    let index = |place: usize| notebook.indexes.get(place).copied().flatten();
    let indexes = |places: &[usize]| {
        (!places.is_empty()).then(|| places.iter().filter_map(|it| index(*it)).collect::<Vec<_>>())
    };
    let saved = notebook.saved.as_ref();
    Some(Details {
        notebook_path: notebook.source.as_ref().unwrap_or(&notebook.path).clone(),
        output_path: notebook.path.clone(),
        kernel: notebook.kernel.clone(),
        current_cell: run.state.current_cell().and_then(index),
        failed_cell: run.state.failed_cell.and_then(index),
        failed_cell_id: notebook.failed_cell_id.clone(),
        outputs_saved: !notebook.unsaved && saved.is_some() && notebook.save_error.is_none(),
        source_mismatch: saved.and_then(|saved| indexes(&saved.mismatched)),
        superseded: saved.and_then(|saved| indexes(&saved.superseded)),
        save_error: save_error(run, notebook),
    })
}

pub fn save_error(run: &Run, notebook: &NotebookRun) -> Option<String> {
    let (error, id) = (notebook.save_error.as_ref()?, &run.id);
    if run.pruned_at().is_some() {
        return Some(format!("{error}. The outputs have since been pruned."));
    }
    Some(format!("{error}. The outputs are kept; colab_run_status run_id={id} saves them again."))
}

/// Describes a paused session. `session` is the session that was stopped by the pause.
pub fn pause(pause: &Pause, session: &Session) -> PausedSession {
    let accelerator = session.runtime().map(|runtime| &runtime.hardware.accelerator);
    PausedSession {
        session: pause.name.clone(),
        notebook_path: pause.notebook_path.clone(),
        accelerator: accelerator.map(|it| it.model().to_owned()),
        variant: accelerator.map(|it| it.variant()),
        provider: session.provider.clone(),
        paused_at: session.ended_at(),
    }
}

pub fn heading(index: usize, cell: &Cell) -> Heading {
    Heading {
        id: cell.id().to_owned(),
        index,
        cell_type: cell.cell_type().to_owned(),
        source_hash: cell.source_hash(),
    }
}
