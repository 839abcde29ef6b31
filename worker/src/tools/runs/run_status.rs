mod cells;
mod overview;
mod several;
mod since;

use base::Result;
use model::{Run, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::overview::Overview;
pub use self::overview::OverviewPage;
use self::several::Several;
use self::since::since;
use crate::render;
use crate::render::{Reply, Room};
use crate::tools::shared::arguments::{find_run, refuse};
use crate::tools::shared::downloads::with_downloads;
use crate::tools::shared::outputs::{WithOutputs, outputs_and_next};
use crate::tools::shared::until::{Matched, Until};
use crate::tools::{Call, Effect, Tool};

/// Show a run's status, progress, latest metrics, alerts and output, optionally waiting for its end,
/// a new alert or a matching line. With no id, list recent runs, live sessions and their hourly
/// cost. Works after the runtime is gone.
#[derive(Deserialize, JsonSchema)]
pub struct RunStatus {
    /// A run_id or process_id.
    run_id: Option<String>,
    /// Ids of several runs; `timeout` then waits for the first to end or match `until`.
    #[schemars(length(max = 50))]
    #[serde(default)]
    run_ids: Vec<String>,
    /// Wait for all of run_ids, not just the first.
    #[serde(default)]
    all: bool,
    /// Only runs of this session.
    session: Option<String>,
    /// Seconds to wait for the run to end or `until` to match.
    #[schemars(range(min = 0, max = 21600), extend("default" = 0))]
    timeout: f64,
    /// Wait until a line from `offset` on matches this regex.
    #[schemars(length(min = 1, max = 1000))]
    until: Option<String>,
    /// Pass the last `next_offset` to see only new output. With no id: runs to skip.
    #[serde(default)]
    offset: u64,
    /// List each cell's state.
    #[serde(default)]
    include_cells: bool,
    /// With include_cells: how many cells to skip.
    cell_offset: Option<usize>,
    /// With no id: list only runs with this status.
    #[schemars(extend("enum" = STATUSES), with = "Option<String>")]
    status: Option<Status>,
    /// With no id: list runs active since an ISO time, or within a span like 12h.
    since: Option<String>,
}

const STATUSES: [&str; 7] =
    ["queued", "running", "succeeded", "failed", "cancelled", "lost", "unknown"];

/// The result of `colab_run_status`: one run, several named runs, or an overview if none was named.
#[derive(Serialize)]
#[serde(untagged)]
pub enum StatusResult {
    One(Box<WithOutputs<OneRun>>),
    Several(several::NamedRuns),
    Overview(Box<OverviewPage>),
}

/// The status of the single run that `run_id` named.
#[derive(Serialize)]
pub struct OneRun {
    #[serde(flatten)]
    run: render::run::History,
    #[serde(flatten)]
    matched: Matched,
    /// The state of each cell, if asked for. Its `cells` list replaces the `cells` count from
    /// `run`.
    #[serde(flatten)]
    cells: Option<cells::CellWindow>,
}

impl Tool for RunStatus {
    const NAME: &str = "colab_run_status";
    const EFFECT: Effect = Effect::Reads;
    type Output = StatusResult;

    async fn call(self, call: &Call) -> Result<Reply<StatusResult>> {
        let wants_cells = self.include_cells || self.cell_offset.is_some();
        let session = self.session.as_deref();
        if self.run_id.is_none() && self.run_ids.is_empty() {
            refuse("until", self.until.is_some(), "needs `run_id` or `run_ids`")?;
            refuse("timeout", self.timeout > 0.0, "needs a `run_id` or `run_ids` to wait for")?;
            refuse("all", self.all, "needs `run_ids`")?;
            refuse("include_cells", wants_cells, "needs `run_id`")?;
            let since = self.since.as_deref().map(since).transpose()?;
            let skip = self.offset.try_into().unwrap_or(u32::MAX);
            let page = Overview { session, status: self.status, since, skip }.show(call).await?;
            return Ok(Reply::new(StatusResult::Overview(Box::new(page))));
        }
        for (name, is_given) in [("status", self.status.is_some()), ("since", self.since.is_some())]
        {
            refuse(name, is_given, "filters the list of runs, so it cannot go with an id")?;
        }
        let mut until = Until::new(self.until.as_deref(), self.offset)?;
        let mut runs: Vec<Run> = Vec::new();
        for id in self.run_id.iter().chain(&self.run_ids) {
            if runs.iter().all(|run| *run.id != **id) {
                runs.push(find_run(call, id, session)?);
            }
        }
        if !self.run_ids.is_empty() {
            refuse("offset", self.offset > 0, "is for one run, so it cannot go with `run_ids`")?;
            refuse("include_cells", wants_cells, "is for one run, so it cannot go with `run_ids`")?;
            let named = Several { until, all: self.all }.show(call, runs, self.timeout).await?;
            return Ok(Reply::new(StatusResult::Several(named)));
        }
        let watch = until.wait(call, runs.remove(0), self.timeout, |it| Ok(it.text())).await?;

        let progress = call.runs.with_notebook_saved(watch.progress()).await;
        let progress = with_downloads(call, progress, call.timeout(Some(self.timeout))).await?;
        call.transfers.mark_returned(&progress.run)?;
        // The reply's `next` call resumes after all the output shown here, so also search for
        // `until` in output that arrived after the wait ended.
        let transcript = call.runs.transcript(&progress.run)?;
        until.search_in(&transcript.text())?;
        let mut reply =
            OneRun { run: render::run::history(&progress), matched: until.matched(), cells: None };
        if wants_cells {
            // Give the cell list at most two thirds of the space, so that a failure's traceback
            // still fits.
            let room = Room::beside(&reply, None).less(2 * until.argument().len());
            let room = room.resized(room.bytes() * 2 / 3);
            reply.cells = Some(cells::show(call, &progress, self.cell_offset, room)?);
        }
        let run = (&progress.run, &transcript);
        let reply = outputs_and_next(call, reply, run, self.offset, None, &until.argument())?;
        Ok(reply.map(|one| StatusResult::One(Box::new(one))))
    }
}
