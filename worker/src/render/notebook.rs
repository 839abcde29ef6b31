//! A notebook's run, a cell's heading and a pause.

use model::notebook::{NotebookRun, Pause};
use model::{Run, Session};
use notebook::Cell;
use serde_json::{Value, json};

/// The reply fields of a notebook run, or null for any other kind of run.
pub fn details(run: &Run) -> Value {
    let Some(notebook) = run.notebook() else { return Value::Null };
    let index = |place: usize| notebook.indexes.get(place).copied().flatten();
    let indexes = |places: &[usize]| {
        (!places.is_empty()).then(|| places.iter().filter_map(|it| index(*it)).collect::<Vec<_>>())
    };
    let saved = notebook.saved.as_ref();
    json!({
        "notebook_path": notebook.source.as_ref().unwrap_or(&notebook.path),
        "output_path": notebook.path,
        "kernel": notebook.kernel,
        "current_cell": run.state.current_cell().and_then(index),
        "failed_cell": run.state.failed_cell.and_then(index),
        "failed_cell_id": notebook.failed_cell_id,
        "outputs_saved": !notebook.unsaved && saved.is_some() && notebook.save_error.is_none(),
        "source_mismatch": saved.and_then(|saved| indexes(&saved.mismatched)),
        "superseded": saved.and_then(|saved| indexes(&saved.superseded)),
        "save_error": save_error(run, notebook),
    })
}

pub fn save_error(run: &Run, notebook: &NotebookRun) -> Option<String> {
    let (error, id) = (notebook.save_error.as_ref()?, &run.id);
    if run.pruned_at().is_some() {
        return Some(format!("{error}. The outputs have since been pruned."));
    }
    Some(format!("{error}. The outputs are kept; colab_run_status run_id={id} saves them again."))
}

/// Describes a pause. `session` is the session that it stopped.
pub fn pause(pause: &Pause, session: &Session) -> Value {
    let accelerator = session.runtime().map(|runtime| &runtime.hardware.accelerator);
    json!({
        "session": pause.name,
        "notebook_path": pause.notebook_path,
        "accelerator": accelerator.map(|it| it.model()),
        "variant": accelerator.map(|it| it.variant()),
        "provider": session.provider,
        "paused_at": session.ended_at(),
    })
}

/// The fields that a caller needs in order to edit a cell.
pub fn heading(index: usize, cell: &Cell) -> Value {
    json!({
        "id": cell.id(),
        "index": index,
        "cell_type": cell.cell_type(),
        "source_hash": cell.source_hash(),
    })
}
