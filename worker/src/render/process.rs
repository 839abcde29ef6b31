//! A process's record, in the words that the process tools use.

use base::{Result, time};
use model::{Cause, Run, RunKind, Status};
use runs::{Progress, Transcript};
use serde_json::{Value, json};

use super::{export, run};
use crate::render::add;

/// `running`, `exited` or `lost`; or `unknown` before the runtime has confirmed it.
pub fn status(progress: &Progress) -> &'static str {
    match progress.run.state.status {
        _ if !progress.is_confirmed() => "unknown",
        _ if is_lost(&progress.run) => "lost",
        Status::Queued | Status::Running => "running",
        _ => "exited",
    }
}

fn is_lost(run: &Run) -> bool {
    run.state.status == Status::Lost || run.state.cause() == Some(&Cause::SessionStopped)
}

fn is_truncated(run: &Run, stream: &str) -> bool {
    run.state.truncated.iter().any(|name| name == stream)
}

pub fn record(progress: &Progress) -> Value {
    let (process, state) = (&progress.run, &progress.run.state);
    let mut view = json!({
        "process_id": process.id,
        "pid": state.pid,
        "argv": run::argv(process),
        "cwd": state.cwd,
        "created_at": process.created_at,
        "environment_keys": process.command().map(|command| &command.environment_keys),
        "output_limit": process.execution().map(|execution| execution.output_limit),
        "status": status(progress),
    });
    let mut exports = export::auto_export(progress);
    if exports["status"] == "held" && is_lost(process) {
        exports["finished_process"] = view.clone();
    }
    add(&mut view, json!({"label": process.label, "auto_export": exports}));
    if status(progress) == "exited" {
        view["exit_code"] = state.exit_code().into();
        let end = json!({
            "cause": progress.run.shown_cause(),
            "error": state.message,
            "ended_at": run::ended_at(process),
            "duration_seconds": run::duration(process).map(time::seconds),
            "stdout_total_bytes": state.total_bytes.stdout,
            "stderr_total_bytes": state.total_bytes.stderr,
            "stdout_truncated": is_truncated(process, "stdout"),
            "stderr_truncated": is_truncated(process, "stderr"),
        });
        add(&mut view, end);
    }
    add(&mut view, json!({"warning": state.memory_warning}));
    add(&mut view, run::caveats(progress));
    view
}

/// Why a process exited, if it did not do so by itself. Null unless it has exited.
pub fn cause(progress: &Progress) -> Value {
    let state = &progress.run.state;
    if status(progress) != "exited" {
        return Value::Null;
    }
    json!({"cause": progress.run.shown_cause(), "error": state.message})
}

/// The record as status and list show it.
pub fn observed(progress: &Progress, transcript: &Transcript) -> Result<Value> {
    let process = &progress.run;
    let mut view = record(progress);
    let stored = transcript.stream_sizes()?;
    let RunKind::Process { execution, read_to, .. } = &process.kind else { return Ok(view) };
    let more = json!({
        "session": process.session,
        "runtime_fingerprint": execution.session_id,
        "last_observed_at": execution.observed_at,
        "stdout_next_offset": read_to.stdout,
        "stderr_next_offset": read_to.stderr,
        "stdout_stored_bytes": stored.stdout,
        "stderr_stored_bytes": stored.stderr,
    });
    add(&mut view, more);
    add(&mut view, loss(progress));
    Ok(view)
}

/// The fields that a lost process adds to any result, or null.
pub fn loss(progress: &Progress) -> Value {
    let state = &progress.run.state;
    if !is_lost(&progress.run) {
        return Value::Null;
    }
    let (code, probable_cause) = match state.cause() {
        Some(Cause::RuntimeReplaced) => ("runtime_replaced", json!("runtime_recycled")),
        Some(Cause::RuntimeLost) => ("runtime_replaced", json!("runtime_reclaimed")),
        Some(Cause::SessionStopped) => ("process_state_lost", json!("session_stopped")),
        Some(Cause::ProcessStateLost) | None => {
            ("process_state_lost", json!("keeper_or_record_lost"))
        }
        // The provider's own word for why it took the runtime.
        Some(cause) => ("runtime_replaced", json!(cause)),
    };
    let mut last_known = record(progress);
    last_known["status"] = "running".into();
    json!({
        "last_known_process": last_known,
        "diagnostic": {"code": code, "probable_cause": probable_cause, "message": state.message},
    })
}
