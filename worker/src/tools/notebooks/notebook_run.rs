use std::time::Duration;

use base::{Error, Result};
use notebook::Document;
use runs::notebooks::{Parameters, Selection, blank_task, find_cell};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::render::Reply;
use crate::tools::shared::arguments::{CellName, NewRun, Target, Wait};
use crate::tools::shared::notebook::{Launch, NotebookOutcome};
use crate::tools::shared::outputs::{WithOutputs, with_outputs};
use crate::tools::{Call, Effect, Tool};

/// Run a local notebook in a session, saving outputs into it as they come, and show its plots. Each
/// notebook has its own kernel, whose variables persist: after a fix, `start` at the failed cell.
#[derive(Deserialize, JsonSchema)]
pub struct NotebookRun {
    /// Path of a local .ipynb.
    path: String,
    /// Ids or indexes of the cells to run, in order. Default all.
    #[schemars(length(min = 1))]
    cells: Option<Vec<CellName>>,
    /// Id or 0-based index of the first cell to run.
    start: Option<CellName>,
    /// Id or 0-based index of the last cell to run.
    end: Option<CellName>,
    /// Save the executed notebook to this path, leaving the original unchanged.
    output: Option<String>,
    /// Variables to inject into the notebook, as papermill does.
    parameters: Option<Parameters>,
    /// Stop at the first exception.
    #[schemars(extend("default" = true))]
    stop_on_error: bool,
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    wait: Wait,
    #[serde(flatten)]
    run: NewRun,
}

impl Tool for NotebookRun {
    const NAME: &str = "colab_notebook_run";
    const EFFECT: Effect = Effect::Destroys;
    type Output = WithOutputs<NotebookOutcome>;

    async fn call(self, call: &Call) -> Result<Reply<WithOutputs<NotebookOutcome>>> {
        let (cells, start, end) = (&self.cells, &self.start, &self.end);
        if cells.is_some() && (start.is_some() || end.is_some()) {
            return Err(Error::invalid("give `cells`, or `start` and `end`, but not both"));
        }
        let launch = Launch {
            source: call.runs.notebooks.path(&self.path)?,
            output: call.runs.notebooks.path(self.output.as_ref().unwrap_or(&self.path))?,
            kernel: None,
            parameters: self.parameters.unwrap_or_default(),
            stop_on_error: self.stop_on_error,
            timeout: call.timeout(self.wait.timeout),
            cell_timeout: Duration::MAX,
        };
        let named = |name: &Option<CellName>| name.as_ref().map(CellName::to_string);
        let listed: Vec<_> = cells.iter().flatten().map(CellName::to_string).collect();
        let selection = json!([listed, named(start), named(end)]);
        let select = |document: &Document| select(document, cells.as_deref(), start, end);
        let request = self.run.submission(call, blank_task())?;
        let (run, reply) = launch.run(call, &self.target, request, selection, select).await?;
        with_outputs(call, reply, &run, 0, None)
    }
}

fn select(
    document: &Document,
    cells: Option<&[CellName]>,
    start: &Option<CellName>,
    end: &Option<CellName>,
) -> Result<Selection> {
    let find = |name: &CellName| find_cell(document, name.id(), name.index());
    if let Some(cells) = cells {
        return cells.iter().map(find).collect::<Result<_>>().map(Selection::Named);
    }
    match (start.as_ref().map(find).transpose()?, end.as_ref().map(find).transpose()?) {
        (None, None) => Ok(Selection::Whole),
        (Some(first), Some(last)) if first > last => {
            Err(Error::invalid(format!("`start` is cell {first}, after `end`, which is {last}")))
        }
        (first, last) => Ok(Selection::Range(first.unwrap_or(0)..=last.unwrap_or(usize::MAX))),
    }
}
