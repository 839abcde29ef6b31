//! Running a notebook: the steps shared by all the tools that do so.

use std::path::PathBuf;
use std::time::Duration;

use agent_client::DEFAULT_KERNEL;
use base::Result;
use model::Run;
use notebook::Document;
use runs::notebooks::{NotebookRequest, Parameters, Plan, Selection};
use runs::{Pace, Progress, Signal, Submission, Watch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with_macros::skip_serializing_none;

use super::arguments::{Target, Wait};
use super::downloads::with_downloads;
use super::launch::launch_with;
use crate::render;
use crate::tools::Call;

const CELL_TIMEOUT: u32 = 900;

/// A notebook's run, without its outputs.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct NotebookOutcome {
    #[serde(flatten)]
    outcome: render::run::Outcome,
    cells: usize,
    executed_cells: usize,
    parameters_warning: Option<String>,
}

pub struct Launch {
    pub source: PathBuf,
    pub output: PathBuf,
    /// The kernel to run on. `None` means the notebook's own kernel.
    pub kernel: Option<&'static str>,
    pub parameters: Parameters,
    pub stop_on_error: bool,
    pub timeout: Duration,
    pub cell_timeout: Duration,
}

impl Launch {
    pub fn plan(
        &self,
        call: &Call,
        select: impl Fn(&Document) -> Result<Selection>,
    ) -> Result<Plan> {
        let request = NotebookRequest {
            source: &self.source,
            output: &self.output,
            parameters: &self.parameters,
            stop_on_error: self.stop_on_error,
            roots: call.settings.roots(),
        };
        tokio::task::block_in_place(|| {
            let document = call.runs.notebooks.read(&self.source)?;
            let selection = select(&document)?;
            Plan::new(request, document, &selection)
        })
    }

    /// Starts the notebook's run or joins an earlier one, waits for it, and saves its outputs.
    ///
    /// `selection` is the caller's cell arguments, used to recognise a repeated request. `select`
    /// resolves them to cells of the notebook.
    pub async fn run(
        self,
        call: &Call,
        target: &Target,
        mut request: Submission,
        selection: Value,
        select: impl Fn(&Document) -> Result<Selection>,
    ) -> Result<(Run, NotebookOutcome)> {
        let mut parameters = Value::from(self.parameters.clone());
        parameters.sort_all_objects();
        let secrets: Vec<_> = request.secrets.keys().collect();
        let (files, options) = ([&self.source, &self.output], (self.kernel, self.stop_on_error));
        request.identity = Some(json!([files, selection, parameters, options, secrets]));

        let mut warning = None;
        let start = || {
            let mut plan = self.plan(call, &select)?;
            warning = plan.warning.take();
            let session = call.ready(target.name())?;
            call.runs.start_notebook(&session, &plan, self.kernel, request.clone(), Pace::Steady)
        };
        let confirmed = Progress::is_confirmed;
        let mut watch =
            launch_with(call, target, &request, start, self.timeout, Pace::Steady, confirmed)
                .await?;
        call.wait_or_alert(&watch, self.timeout, each_cell(watch.clone(), self.cell_timeout)).await;
        if call.was_stopped() {
            call.runs.signal(&mut watch, Signal::Int).await?;
        }

        let progress = call.runs.with_notebook_saved(watch.progress()).await;
        let progress = with_downloads(call, progress, self.timeout).await?;
        let outcome = NotebookOutcome {
            outcome: render::run::outcome(&progress),
            cells: progress.run.cells(),
            executed_cells: progress.run.state.cells_done,
            parameters_warning: warning,
        };
        Ok((progress.run, outcome))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Waits {
    /// Stop waiting if one cell takes this many seconds; it keeps running.
    #[schemars(range(min = 0.1, max = 21600), extend("default" = CELL_TIMEOUT))]
    cell_timeout: f64,
    #[serde(flatten)]
    pub wait: Wait,
}

impl Waits {
    pub fn has_cell_timeout(&self) -> bool {
        self.cell_timeout != f64::from(CELL_TIMEOUT)
    }

    /// Builds a launch that runs all of `source` on the default kernel, stops at the first
    /// exception and saves to `output`.
    pub fn launch(&self, call: &Call, source: &str, output: &str) -> Result<Launch> {
        Ok(Launch {
            source: call.runs.notebooks.path(source)?,
            output: call.runs.notebooks.path(output)?,
            kernel: Some(DEFAULT_KERNEL),
            parameters: Default::default(),
            stop_on_error: true,
            timeout: call.timeout(self.wait.timeout),
            cell_timeout: Duration::from_secs_f64(self.cell_timeout),
        })
    }
}

pub fn whole(_: &Document) -> Result<Selection> {
    Ok(Selection::Whole)
}

/// Waits until the run is complete, or until a single cell has been running for `limit`.
async fn each_cell(mut watch: Watch, limit: Duration) {
    loop {
        let before = watch.run();
        let moved_on = watch.until(|Progress { run, .. }| {
            run.is_complete() || run.state.current_cell() != before.state.current_cell()
        });
        let is_late = tokio::time::timeout(limit, moved_on).await.is_err();
        if before.is_complete() || (is_late && before.state.current_cell().is_some()) {
            return;
        }
    }
}
