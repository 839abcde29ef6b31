//! The MCP tasks extension, by which a client waits for a run in the background and then wakes its
//! language model.
//!
//! A task has no state of its own. Every answer follows from its [`TaskId`] and the run's stored
//! record, so any worker process can answer.

use std::sync::Arc;
use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use model::Run;
use rmcp::model::{CreateTaskResult, DetailedTask, Task, TaskPayload, TaskStatus};
use serde_json::{Value, json};

use crate::render::{self, Rendered};
use crate::services::Services;
use crate::tools::runs::run_cancel::RunCancel;
use crate::tools::runs::run_status::RunStatus;
use crate::tools::shared::task_id::TaskId;
use crate::tools::{self, Call, Tool};

/// Bounds on the poll interval, which is otherwise a thirtieth of the time already waited. Polling
/// is cheap: it takes no model tokens, and one read of the store.
const FASTEST_POLL: Duration = Duration::from_secs(1);
const SLOWEST_POLL: Duration = Duration::from_secs(10);
/// How long a task's result waits for the run's last downloads, and how long `tasks/cancel` waits
/// for the run to end.
const SHORT_WAIT_SECONDS: u32 = 5;
const MOST_WARNINGS: usize = 8;
/// The warning fields that appear only in the reply that starts a run, and in no later status.
const TOLD_ONLY_ONCE: [&str; 6] = [
    "arguments_warning",
    "left_out",
    "skipped_note",
    "parameters_warning",
    "checkpoint_note",
    "kernel_restarted",
];

/// The task to return in place of `reply`, if the call has left a run unfinished.
pub fn in_place_of(reply: &Rendered, call: &Call) -> Option<CreateTaskResult> {
    let id = call.unfinished_run().filter(|_| !reply.is_error)?;
    let run = call.runs.get(&id).and_then(|run| call.runs.with_stored_summary(run)).ok()?;
    if run.is_complete() {
        return None;
    }
    let (mut lines, mut told_only_once) = (vec![status_message(&run)], Vec::new());
    for (name, text) in warnings(reply).into_iter().take(MOST_WARNINGS) {
        let line = monitor::one_line(&format!("{name}: {text}"));
        if TOLD_ONLY_ONCE.contains(&name.as_str()) {
            told_only_once.push(line.clone());
        }
        lines.push(line);
    }
    // Claude Code does not show a task's status message to its model, so these warnings must reach
    // the task's result. Only a job can store them; any other run returns its reply and no task.
    if !told_only_once.is_empty() {
        run.job()?;
        call.jobs.add_warnings(&run.id, &told_only_once).ok()?;
    }
    Some(CreateTaskResult::new(task(&TaskId::open_for(&run), &run, lines.join("\n"))))
}

/// Answers `tasks/get`.
pub async fn get(services: Arc<Services>, task_id: String) -> Result<DetailedTask> {
    // Another process may have started the run. Wake the scheduler to take over if that has exited.
    services.scheduler.wake();
    let (id, run) = find(&services, &task_id)?;
    let run = services.runs.with_stored_summary(run)?;
    let task = task(&id, &run, status_message(&run));
    if !id.is_completed(&run) {
        return Ok(DetailedTask::new(task, TaskPayload::Working));
    }
    let timeout = if run.is_complete() { SHORT_WAIT_SECONDS } else { 0 };
    let arguments = json!({"run_id": run.id, "timeout": timeout});
    let status = tools::call(RunStatus::NAME, arguments, &Call::plain(services)).await;
    let result = serde_json::from_value(json!(super::result(status))).map_err(Error::internal)?;
    Ok(DetailedTask::new(task, TaskPayload::Completed { result }))
}

/// Answers `tasks/cancel`. The task completes with the cancelled run's status, which says what was
/// saved.
pub async fn cancel(services: Arc<Services>, task_id: String) -> Result<()> {
    let (id, run) = find(&services, &task_id)?;
    // Cancel the run only if no newer alert has been delivered. Until the alert that completes a
    // task is delivered, the client may still consider that task open.
    if !run.is_complete() && run.delivered_alerts() <= id.old_alerts {
        let arguments = json!({"run_id": run.id, "timeout": SHORT_WAIT_SECONDS});
        tools::call_typed::<RunCancel>(arguments, Call::plain(services)).await?;
    }
    Ok(())
}

/// Answers `tasks/update`. Our tasks never ask for input, so any input is ignored.
pub async fn update(services: Arc<Services>, task_id: String) -> Result<()> {
    find(&services, &task_id).map(drop)
}

fn find(services: &Services, task_id: &str) -> Result<(TaskId, Run)> {
    let unknown = || Error::new(Code::RunNotFound, format!("no task has id `{task_id}`"));
    let id = TaskId::parse(task_id).ok_or_else(unknown)?;
    let run = services.runs.get(&id.run_id)?;
    if id.old_alerts > run.alerts.len() {
        return Err(unknown());
    }
    Ok((id, run))
}

fn task(id: &TaskId, run: &Run, message: String) -> Task {
    let created_at = run.alerts[..id.old_alerts].last().map_or(run.created_at, |alert| alert.at);
    let updated_at: Timestamp = match run.alerts.get(id.old_alerts) {
        Some(alert) => alert.at,
        None => render::run::ended_at(run).unwrap_or_else(time::now),
    };
    let interval = (time::since(created_at) / 30).clamp(FASTEST_POLL, SLOWEST_POLL);
    let updated_at = updated_at.max(created_at).to_string();
    Task::new(id.to_string(), TaskStatus::Working, created_at.to_string(), updated_at)
        .with_status_message(message)
        .with_poll_interval_ms(interval.as_millis() as u64)
}

fn status_message(run: &Run) -> String {
    let mut message = monitor::describe(run, &[]);
    if let Some(waiting) = run.job().filter(|_| !run.is_complete()).and_then(render::job::waiting) {
        message += &format!("\nWaiting: {}", monitor::one_line(&waiting));
    }
    message
}

/// The warnings in the reply that a task replaces. They are found by their fields' names, so that a
/// tool's new warning needs no change here.
fn warnings(reply: &Rendered) -> Vec<(String, String)> {
    const ENDINGS: [&str; 5] = ["warning", "warnings", "note", "_error", "_restarted"];
    let body: Value = serde_json::from_str(&reply.texts.concat()).unwrap_or_default();
    let mut found = Vec::new();
    for fields in [&body, &body["source"]].into_iter().filter_map(Value::as_object) {
        for (name, value) in fields {
            let lists_files = name == "left_out" && value.is_array();
            if lists_files || ENDINGS.iter().any(|ending| name.ends_with(ending)) {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                found.push((name.clone(), text));
            }
        }
    }
    found
}
