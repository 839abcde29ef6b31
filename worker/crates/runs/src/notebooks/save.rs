//! Saves a run's outputs into its notebook.
//!
//! Each save writes all of the run's output so far, so it may be cut short, repeated or done by any
//! process.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use base::lock::FileLock;
use base::{Backoff, Code, Error, Result, files, secret, time};
use model::notebook::{NotebookRun, Saved};
use model::{Cursor, Run, RunId};
use notebook::{Document, WIDGET_STATE};
use serde_json::{Map, Value};
use store::Durability;
use tokio::task::block_in_place;

use super::file;
use super::snapshot::{BLANK_COPY, CodeCells, Mark, Snapshot};
use crate::{Replay, Runs};

/// While a run goes on, the least pause between two saves. Each MiB of the notebook adds as much
/// again.
const PAUSE: Duration = Duration::from_secs(1);
/// The pause after a save is at least this many times as long as the save took.
const DUTY_CYCLE: u32 = 20;
/// The longest pause between saves, which is JupyterLab's own autosave interval.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// The pauses after a save has failed.
const RETRY_PAUSES: Backoff = Backoff::new(Duration::from_secs(3), LONGEST_PAUSE);
/// How many times a save may fail after its run has ended. The retries take about four minutes.
const MOST_FAILURES: u32 = 8;
/// The longest wait for the saving lock, so that a suspended process cannot hang a caller.
const LONGEST_TURN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SaveTime {
    WhenDue,
    /// Save at once, even if no save is due or retries have been given up.
    Now,
}

impl Runs {
    /// Saves the run's outputs into its notebook, and returns the updated run. A failure to write
    /// the notebook is not returned: it is stored in the run, and the save is tried again.
    pub async fn save_notebook(&self, run_id: &RunId, when: SaveTime) -> Result<Run> {
        let run = self.get(run_id)?;
        let Some((notebook, _)) = self.due(&run, when)? else { return Ok(run) };
        // Hold the lock until the run's record is updated: the next process to save reads that
        // record to see which run owns each cell's outputs.
        let _turn = self.turn_to_save(&notebook.path).await?;
        let run = self.get(run_id)?;
        let Some((notebook, cursor)) = self.due(&run, when)? else { return Ok(run) };

        let (output, began) = (self.store.output(&run), Instant::now());
        // A run that was cancelled before it started leaves the notebook alone.
        let outcome = match run.state.started_at.is_some() || cursor.events > 0 {
            true => self.write_outputs(&run, notebook, cursor).await.map(Some),
            false => Ok(None),
        };
        let failed = run.state.failed_cell.and_then(|place| {
            Snapshot::load(&output).ok()?.marks.into_iter().nth(place).map(|mark| mark.id)
        });
        let size = notebook.path.metadata().map_or(0, |file| file.len());
        let pause = PAUSE * (1 + (size >> 20) as u32) + began.elapsed() * DUTY_CYCLE;

        let mut notebook = NotebookRun { failed_cell_id: failed, ..notebook.clone() };
        note(&mut notebook, outcome, run.is_complete(), pause);
        let is_done = !notebook.unsaved && notebook.save_error.is_none();
        let record = |run: &mut Run| {
            if let Some(stored) = run.notebook_mut() {
                *stored = notebook;
            }
        };
        let run = self.store.write(Durability::Lazy, |it| it.update(run_id, record))?;
        if is_done {
            let _ = files::remove(&output.path(BLANK_COPY));
        }
        Ok(run)
    }

    async fn turn_to_save(&self, path: &Path) -> Result<FileLock> {
        let lock = self.settings.lock_path(&format!("notebook-{}.saving", file::key(path)));
        tokio::time::timeout(LONGEST_TURN, FileLock::exclusive(&lock)).await.unwrap_or_else(|_| {
            let message = format!("another process is still saving {}", path.display());
            Err(Error::new(Code::NotebookChanged, message))
        })
    }

    /// If a save is due, returns the run's notebook and how much of its output has been copied
    /// here.
    fn due<'a>(&self, run: &'a Run, when: SaveTime) -> Result<Option<(&'a NotebookRun, Cursor)>> {
        let Some(notebook) = run.notebook() else { return Ok(None) };
        let has_failed = notebook.save_error.is_some();
        let is_wanted = match when {
            _ if run.pruned_at().is_some() => false,
            SaveTime::Now => notebook.unsaved || has_failed,
            SaveTime::WhenDue if !notebook.unsaved => false,
            SaveTime::WhenDue if run.is_complete() && notebook.failures == 0 => true,
            // A next save that is too far in the future means that the clock was set back.
            SaveTime::WhenDue => notebook
                .next_save_at
                .map(time::until)
                .is_none_or(|left| left.is_zero() || left > LONGEST_PAUSE),
        };
        if !is_wanted {
            return Ok(None);
        }
        // Samples add nothing to a notebook, so they alone make no save due.
        let cursor = Cursor { samples: 0, ..self.store.output(run).cursor()? };
        let taken_in = notebook.saved.as_ref().map(|saved| saved.cursor).unwrap_or_default();
        Ok((run.is_complete() || has_failed || cursor != taken_in).then_some((notebook, cursor)))
    }

    async fn write_outputs(
        &self,
        run: &Run,
        notebook: &NotebookRun,
        cursor: Cursor,
    ) -> Result<Saved> {
        let output = self.store.output(run);
        let snapshot = Snapshot::load(&output)?;
        let path = snapshot.roots.check(&notebook.path)?;
        let later = self.later_claims(run)?;

        let is_first = notebook.saved.is_none() && later.is_empty();
        let blank = (notebook.source.is_some() && (is_first || !path.exists()))
            .then(|| block_in_place(|| read_blank(&output.path(BLANK_COPY))))
            .transpose()?;
        // Build the outputs before locking the notebook, and move them in, as a clone may be large.
        let mut ready = Some(block_in_place(|| self.masked_replay(run))?);
        let mut change = |document: &mut Document| {
            let replay = ready.take().map_or_else(|| self.masked_replay(run), Ok)?;
            if let Some(blank) = blank.as_ref().filter(|_| is_first) {
                start_copy(document, blank, &snapshot);
            }
            Ok(Saved { cursor, ..merge(document, &snapshot, replay, &later) })
        };
        match (self.notebooks.change(&path, blank.as_ref(), &mut change).await, &blank) {
            // A run into a copy overwrites the destination even if that is not a valid notebook,
            // such as an empty file.
            (Err(error), Some(blank)) if is_first && error.code() == Code::InvalidNotebook => {
                self.notebooks.write(&path, blank).await?;
                self.notebooks.change(&path, None, change).await
            }
            (outcome, _) => outcome,
        }
    }

    fn masked_replay(&self, run: &Run) -> Result<Replay> {
        let mut replay = self.transcript(run)?.replay(run.cells())?;
        let outputs = replay.cells.iter_mut().flatten().flat_map(|cell| &mut cell.outputs);
        outputs.chain(&mut replay.widgets).for_each(mask);
        Ok(replay)
    }

    /// For each later run that has saved into the same file, the cells that it has written.
    fn later_claims(&self, run: &Run) -> Result<Vec<Vec<Mark>>> {
        let later = self.store.read(|tables| tables.later_notebook_runs(&run.id))?;
        let claims = later.iter().filter_map(|run| {
            let notebook = run.notebook()?;
            let saved = notebook.saved.as_ref()?;
            let marks = Snapshot::load(&self.store.output(run)).ok()?.marks;
            // A run into a copy clears all its cells at the start, so all count as written.
            let is_written = |place: &usize| {
                (*place < saved.cells || notebook.source.is_some())
                    && !saved.mismatched.contains(place)
            };
            let marks = marks.into_iter().enumerate().filter(|(place, _)| is_written(place));
            Some(marks.map(|(_, mark)| mark).collect())
        });
        Ok(claims.collect())
    }
}

fn read_blank(path: &Path) -> Result<Document> {
    let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    Document::parse(&bytes).map_err(Error::internal)
}

/// Records how a save went, and when the next is due.
fn note(
    notebook: &mut NotebookRun,
    outcome: Result<Option<Saved>>,
    is_last: bool,
    pause: Duration,
) {
    let mut pause = pause;
    match outcome {
        Ok(saved) => {
            (notebook.saved, notebook.save_error) = (saved, None);
            (notebook.unsaved, notebook.failures) = (!is_last, 0);
        }
        Err(error) => {
            if notebook.save_error.as_ref() != Some(&error) {
                tracing::warn!(exception = %error, "a notebook's outputs were not saved");
            }
            notebook.save_error = Some(error);
            notebook.failures += u32::from(is_last);
            notebook.unsaved = notebook.failures < MOST_FAILURES;
            pause = pause.max(RETRY_PAUSES.pause(notebook.failures.saturating_sub(2)));
        }
    }
    notebook.next_save_at = Some(time::from_now(pause.min(LONGEST_PAUSE)));
}

/// Replaces the output notebook with the fresh copy `blank`. If only some cells are run and the
/// code is unchanged, it clears just those cells, so that earlier runs' outputs are kept.
fn start_copy(document: &mut Document, blank: &Document, snapshot: &Snapshot) {
    let cells = CodeCells::of(document);
    if snapshot.is_whole || !cells.has_code_of(&CodeCells::of(blank)) {
        return document.clone_from(blank);
    }
    for index in cells.find(&snapshot.marks).into_iter().flatten() {
        document.set_outputs(index, Vec::new(), None);
    }
}

fn merge(
    document: &mut Document,
    snapshot: &Snapshot,
    replay: Replay,
    later: &[Vec<Mark>],
) -> Saved {
    let cells = CodeCells::of(document);
    let claimed: HashSet<usize> = later.iter().flat_map(|it| cells.find(it)).flatten().collect();
    let found = cells.find(&snapshot.marks);
    let mut saved = Saved::default();
    for (place, (cell, index)) in replay.cells.into_iter().zip(found).enumerate() {
        let Some(cell) = cell else { continue };
        saved.cells = place + 1;
        match index {
            None if snapshot.marks[place].twin.is_none() => {}
            None => saved.mismatched.push(place),
            Some(index) if claimed.contains(&index) => saved.superseded.push(place),
            Some(index) => document.set_outputs(index, cell.outputs, cell.execution_count),
        }
    }
    if let Some(widgets) = replay.widgets {
        // Earlier widget state can be dropped only once every cell shows this run's outputs.
        let owns_all = snapshot.is_whole
            && saved.cells == snapshot.marks.len()
            && saved.mismatched.is_empty()
            && claimed.is_empty();
        let earlier = document.metadata("widgets").filter(|_| !owns_all);
        document.set_metadata("widgets", &with_earlier(widgets, earlier));
    }
    saved
}

fn with_earlier(mut widgets: Value, earlier: Option<Value>) -> Value {
    let earlier = earlier.as_ref().map(|earlier| &earlier[WIDGET_STATE]);
    // Colab stores the widget models directly, without the `state` object around them.
    let earlier = earlier.and_then(|it| it.get("state").unwrap_or(it).as_object());
    let mut models: Map<String, Value> = earlier.cloned().unwrap_or_default();
    models.retain(|_, model| model.is_object());
    if let Some(Value::Object(state)) = widgets[WIDGET_STATE].get_mut("state") {
        models.append(state);
        *state = models;
    }
    widgets
}

/// Masks secrets in a JSON value. The runtime already masks the secrets that the kernel was given,
/// and this catches any others.
pub fn mask(value: &mut Value) {
    let is_encoded = |mime: &str| {
        mime == "application/pdf" || (mime.starts_with("image/") && mime != "image/svg+xml")
    };
    match value {
        Value::String(text) => *text = secret::scrub(text),
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => {
            if fields.keys().any(|key| secret::scrub(key) != *key) {
                let named = std::mem::take(fields).into_iter();
                *fields = named.map(|(key, field)| (secret::scrub(&key), field)).collect();
            }
            fields.iter_mut().filter(|(key, _)| !is_encoded(key)).for_each(|(_, it)| mask(it));
        }
        _ => {}
    }
}
