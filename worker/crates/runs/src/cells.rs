//! The status, times and output range of each cell of a run, read from the journal's events alone.

use std::ops::Range;

use base::Result;
use model::{Exception, Status};

use crate::Transcript;
use crate::transcript::Event;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CellSummary {
    /// Stays `Running` until the journal records the cell's end, so for ever if the run is lost.
    pub status: Status,
    pub execution_count: Option<u64>,
    /// The runtime's times, in milliseconds since the epoch.
    pub started_at: Option<i64>,
    pub ended_at: Option<i64>,
    /// The exception that the cell raised. A cell that was allowed to raise still succeeds.
    pub exception: Option<Exception>,
    /// The byte range of the run's text output that was written while this cell ran.
    pub text: Range<u64>,
}

impl Transcript {
    /// Summarises each of the run's `count` cells; `None` for a cell that has not begun.
    pub fn cells(&self, count: usize) -> Result<Vec<Option<CellSummary>>> {
        let mut summaries = Summaries::new(count);
        self.events(|event, range| {
            summaries.take(&event, &range);
            Ok(())
        })?;
        Ok(summaries.cells)
    }
}

pub(crate) struct Summaries {
    pub cells: Vec<Option<CellSummary>>,
    current: usize,
}

impl Summaries {
    pub fn new(count: usize) -> Self {
        Self { cells: vec![None; count], current: 0 }
    }

    pub fn take(&mut self, event: &Event, range: &Range<u64>) {
        if event.kind == "cell" {
            self.current = event.index;
        }
        let Some(cell) = self.cells.get_mut(self.current) else { return };
        let cell = cell.get_or_insert_with(|| CellSummary {
            status: Status::Running,
            started_at: event.time,
            text: range.clone(),
            ..CellSummary::default()
        });
        cell.text.end = range.end;
        cell.execution_count = event.execution_count.or(cell.execution_count);
        if event.kind == "cell_end" {
            let implied = if event.ok { Status::Succeeded } else { Status::Failed };
            cell.status = event.status.unwrap_or(implied);
            (cell.ended_at, cell.exception) = (event.time, event.exception.clone());
        }
    }
}
