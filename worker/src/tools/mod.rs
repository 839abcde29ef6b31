//! The tools. Each is a struct of arguments in a file of its own, and one line
//! in [`all`]. Its doc comments are its description and those of its arguments.
//! Its result is a struct too, beside it or in [`crate::render`].
//!
//! A tool parses, calls and renders. Checking, waiting, size and errors are
//! handled here, in [`Call`] and in [`crate::render`], once for all of them.
//! No tool imports another: what several need is in [`shared`].

mod call;
mod check;
mod classic;
mod files;
pub mod jobs;
mod notebooks;
pub mod runs;
mod schema;
pub mod sessions;
pub mod shared;

use std::sync::LazyLock;

use base::{Code, Error, Result};
pub use call::Call;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::render::{Rendered, Reply, safe_error};

pub fn all() -> &'static [Entry] {
    static ALL: LazyLock<Vec<Entry>> = LazyLock::new(|| {
        vec![
            entry::<sessions::health::Health>(),
            entry::<sessions::capacity::Capacity>(),
            entry::<sessions::start::Start>(),
            entry::<sessions::list::Sessions>(),
            entry::<sessions::stop::Stop>(),
            entry::<runs::execute::Execute>(),
            entry::<runs::run_command::RunCommand>(),
            entry::<runs::run_status::RunStatus>(),
            entry::<runs::run_output::RunOutput>(),
            entry::<runs::run_metrics::RunMetrics>(),
            entry::<runs::run_cancel::RunCancel>(),
            entry::<classic::process_start::ProcessStart>(),
            entry::<classic::process_status::ProcessStatus>(),
            entry::<classic::process_list::ProcessList>(),
            entry::<classic::process_output::ProcessOutput>(),
            entry::<classic::process_signal::ProcessSignal>(),
            entry::<files::workspace_sync::WorkspaceSync>(),
            entry::<files::browse::Files>(),
            entry::<classic::process_export::ProcessExport>(),
            entry::<classic::process_export_cleanup::ProcessExportCleanup>(),
            entry::<classic::transfer_cleanup::TransferCleanup>(),
            entry::<classic::create_notebook::CreateNotebook>(),
            entry::<notebooks::notebook_read::NotebookRead>(),
            entry::<notebooks::notebook_edit::NotebookEdit>(),
            entry::<notebooks::notebook_run::NotebookRun>(),
            entry::<classic::execute_notebook::ExecuteNotebook>(),
            entry::<classic::pause_notebook::PauseNotebook>(),
            entry::<classic::resume_notebook::ResumeNotebook>(),
            entry::<classic::paused_notebooks::PausedNotebooks>(),
            entry::<runs::run_chunked::RunChunked>(),
            entry::<runs::kernel::Kernel>(),
            entry::<jobs::job_start::JobStart>(),
            entry::<classic::inspect::Inspect>(),
            entry::<classic::keepalive::Keepalive>(),
            entry::<classic::allocation_probe::AllocationProbe>(),
            entry::<classic::reconcile::Reconcile>(),
        ]
    });
    &ALL
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Reads,
    Adds,
    /// The tool can stop running work or destroy data, itself or through the code that it is given
    /// to run.
    Destroys,
}

pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const EFFECT: Effect;
    /// The tool's result. We publish no schema for it, to keep the MCP tool list under 56 KB.
    type Output: Serialize + Send + 'static;

    fn call(self, call: &Call) -> impl Future<Output = Result<Reply<Self::Output>>> + Send;
}

/// Calls a tool with arguments that have been checked.
type Handler<T> = for<'a> fn(Value, &'a Call) -> BoxFuture<'a, Result<Reply<T>>>;

pub struct Entry {
    pub name: &'static str,
    pub effect: Effect,
    /// The JSON schema that arguments are checked against. It allows more than the simplified
    /// schema in the tool list.
    accepted: Value,
    handler: Handler<Value>,
}

impl Entry {
    pub fn description(&self) -> String {
        schema::description(&self.accepted)
    }

    pub fn schema(&self) -> Map<String, Value> {
        schema::published(&self.accepted)
    }
}

fn entry<T: Tool>() -> Entry {
    Entry {
        name: T::NAME,
        effect: T::EFFECT,
        accepted: schema::accepted::<T>(),
        handler: |arguments, call| {
            Box::pin(async move { Ok(handle::<T>(arguments, call).await?.map(|body| json!(body))) })
        },
    }
}

fn handle<T: Tool>(arguments: Value, call: &Call) -> BoxFuture<'_, Result<Reply<T::Output>>> {
    Box::pin(async move {
        let tool = T::deserialize(arguments).map_err(|e| Error::invalid(e.to_string()))?;
        tool.call(call).await
    })
}

fn find(name: &str) -> Result<&'static Entry> {
    let found = all().iter().find(|tool| tool.name == name);
    found.ok_or_else(|| Error::new(Code::UnknownTool, format!("no tool is named `{name}`")))
}

/// Calls a tool by name, and renders its result for a client.
pub async fn call(name: &str, arguments: Value, call: &Call) -> Rendered {
    match find(name) {
        Ok(tool) => run(tool, tool.handler, arguments, call).await.into(),
        Err(error) => Err(error).into(),
    }
}

/// Calls a tool for a subcommand. The result is not truncated and its secrets are not masked, so
/// the caller must mask what it prints.
pub async fn call_typed<T: Tool>(arguments: Value, call: Call) -> Result<T::Output> {
    let reply = run(find(T::NAME)?, handle::<T>, arguments, &call).await;
    Ok(reply.map_err(safe_error)?.body)
}

async fn run<T: Send>(
    tool: &Entry,
    handler: Handler<T>,
    arguments: Value,
    call: &Call,
) -> Result<Reply<T>> {
    // Have the scheduler look for new background tasks now: another process may have started a
    // session, and this call may take long.
    call.scheduler.wake();
    let outcome = async {
        let arguments = check::arguments(&tool.accepted, arguments)?;
        let mut answer = handler(arguments, call);
        if tool.effect == Effect::Reads {
            // A read-only tool may still write fresh state to the store, but should give up quickly
            // if the store is locked.
            answer = Box::pin(store::impatiently(answer));
        }
        // A tool with a `timeout` argument limits its own wait, and returns a way to resume it.
        match tool.accepted["properties"].get("timeout") {
            Some(_) => answer.await,
            None => call.bounded(answer).await,
        }
    };
    let outcome = outcome.await;
    let code = outcome.as_ref().err().map(|error| error.code().as_str());
    tracing::debug!(tool = tool.name, code, seconds = call.elapsed().as_secs_f64(), "tool call");
    call.scheduler.wake();
    outcome
}
