//! The state of each of a run's cells, listed one page at a time.

use base::Result;
use model::{Exception, State, Status};
use runs::notebooks::SaveState;
use runs::{CellSummary, Progress};
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::{Room, Shortened};
use crate::tools::Call;

/// Bytes reserved for the reply's fields around the list of cells.
const FRAMING: usize = 200;
const LARGEST_EXCEPTION: Room = Room::Wire(300);

/// As many consecutive cells of a run as fit in a reply.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct CellWindow {
    cell_count: usize,
    cell_offset: usize,
    cells: Vec<CellRow>,
    /// The tool call that lists the cells that did not fit.
    more_cells: Option<String>,
}

/// One cell of a run.
#[skip_serializing_none]
#[derive(Serialize)]
struct CellRow {
    id: Option<String>,
    index: Option<usize>,
    status: CellStatus,
    #[serde(flatten)]
    record: Option<CellRecord>,
    /// Whether the cell's outputs have been saved to the notebook file.
    saved: Option<SaveState>,
}

/// A cell's status: any status that a run can have, or `finished` or `not_run`.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum CellStatus {
    /// The cell ended, but how is unknown: the run's recorded output was deleted or is not
    /// downloaded yet.
    Finished,
    NotRun,
    #[serde(untagged)]
    Known(Status),
}

/// What the run's recorded output (its journal) says about a cell that has started.
#[skip_serializing_none]
#[derive(Serialize)]
struct CellRecord {
    execution_count: Option<u64>,
    duration_seconds: Option<f64>,
    output_bytes: Option<u64>,
    exception: Option<Shortened<Exception>>,
}

/// Lists the cells from `skip` on. By default the list is centred on the failed or running cell.
pub fn show(
    call: &Call,
    progress: &Progress,
    skip: Option<usize>,
    room: Room,
) -> Result<CellWindow> {
    let (run, state) = (&progress.run, &progress.run.state);
    let transcript = call.runs.transcript(run)?;
    let summaries = tokio::task::block_in_place(|| transcript.cells(run.cells()))?;
    let names = call.runs.notebook_cells(run)?;
    let row = |place: usize| {
        let (named, summary) = (names.get(place), summaries[place].as_ref());
        CellRow {
            id: named.map(|it| it.id.clone()),
            index: render::run::cell_index(run, place),
            status: status(state, place, summary),
            record: summary.map(|summary| record(state, summary)),
            saved: named.filter(|_| place < state.started_cells()).map(|it| it.saved),
        }
    };

    let news = state.failed_cell.or(state.current_cell()).unwrap_or(0);
    let start = skip.unwrap_or(news).min(run.cells());
    let (mut window, mut room) = (start..start, room.less(FRAMING));
    for step in 0.. {
        let (before, after) = (skip.is_none() && window.start > 0, window.end < run.cells());
        let wider = match (before, after) {
            (true, _) if step % 2 == 1 || !after => window.start - 1..window.end,
            (_, true) => window.start..window.end + 1,
            _ => break,
        };
        let size =
            room.size_of(&row(if wider.end > window.end { window.end } else { wider.start }));
        if size >= room.bytes() && !window.is_empty() {
            break;
        }
        (window, room) = (wider, room.less(size + 1));
    }
    let later = (window.end < run.cells()).then_some(window.end);
    let other = later.or((window.start > 0 && skip.is_none()).then_some(0));
    Ok(CellWindow {
        cell_count: run.cells(),
        cell_offset: window.start,
        cells: window.map(row).collect(),
        more_cells: other.map(|at| format!("colab_run_status run_id={} cell_offset={at}", run.id)),
    })
}

fn status(state: &State, place: usize, summary: Option<&CellSummary>) -> CellStatus {
    CellStatus::Known(match summary.map(|it| it.status) {
        Some(status) if status != Status::Running => status,
        _ if state.failed_cell == Some(place) => Status::Failed,
        _ if place < state.cells_done && state.status == Status::Succeeded => state.status,
        None if place < state.cells_done => return CellStatus::Finished,
        Some(_) => state.status,
        None if place < state.started_cells() => state.status,
        None if state.has_ended() => return CellStatus::NotRun,
        None => Status::Queued,
    })
}

fn record(state: &State, cell: &CellSummary) -> CellRecord {
    let ended_at = cell.ended_at.or(state.ended_at()).unwrap_or(base::time::now().as_millisecond());
    CellRecord {
        execution_count: cell.execution_count,
        duration_seconds: cell.started_at.map(|at| (ended_at - at).max(0) as f64 / 1000.0),
        output_bytes: Some(cell.text.end - cell.text.start).filter(|bytes| *bytes > 0),
        exception: cell.exception.clone().map(|it| Shortened::new(it, LARGEST_EXCEPTION)),
    }
}
