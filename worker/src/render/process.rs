//! A process's run, in the format and terms of the `colab_process_*` tools.

use base::time::Timestamp;
use base::{Result, time};
use model::{Cause, Run, RunId, RunKind, SessionId, Status};
use runs::{Progress, Transcript};
use serde::Serialize;
use serde_with_macros::skip_serializing_none;

use super::export::{AutoExport, AutoExportStatus};
use super::{Shortened, export, health, run};

/// A run's status, in the terms that the `colab_process_*` tools use.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessStatus {
    /// The runtime has not yet confirmed that it received the request to start the process.
    Unknown,
    Running,
    Exited,
    Lost,
}

/// A process's command, status and exports and, once it has exited, how it ended.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Record {
    #[serde(flatten)]
    basics: Basics,
    label: Option<String>,
    auto_export: Option<Exports>,
    #[serde(flatten)]
    exit: Option<Exit>,
    warning: Option<String>,
    #[serde(flatten)]
    score: health::Score,
    #[serde(flatten)]
    caveats: run::Caveats,
}

/// The fields that every process has.
#[derive(Clone, Serialize)]
struct Basics {
    process_id: RunId,
    pid: Option<u32>,
    argv: Option<Shortened<Vec<String>>>,
    cwd: Option<String>,
    created_at: Timestamp,
    environment_keys: Option<Vec<String>>,
    output_limit: Option<u64>,
    status: ProcessStatus,
}

/// A process's `export_on_exit` downloads, and their status.
#[skip_serializing_none]
#[derive(Serialize)]
struct Exports {
    #[serde(flatten)]
    rules: AutoExport,
    /// The process's basic fields. Given only if it was lost before its exports were downloaded.
    finished_process: Option<Basics>,
}

/// The fields of a process that has exited.
#[skip_serializing_none]
#[derive(Serialize)]
struct Exit {
    #[serialize_always]
    exit_code: Option<i32>,
    #[serde(flatten)]
    reason: ExitReason,
    ended_at: Option<Timestamp>,
    duration_seconds: Option<f64>,
    stdout_total_bytes: u64,
    stderr_total_bytes: u64,
    stdout_truncated: bool,
    stderr_truncated: bool,
}

/// Why a process exited, if it did not do so by itself.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct ExitReason {
    pub cause: Option<Cause>,
    pub error: Option<String>,
}

/// A process as `colab_process_status` and `colab_process_list` show it.
#[derive(Serialize)]
pub struct Observed {
    #[serde(flatten)]
    record: Record,
    #[serde(flatten)]
    observation: Option<Observation>,
}

/// Where a process runs, and how much of its output is stored and read.
#[skip_serializing_none]
#[derive(Serialize)]
struct Observation {
    session: String,
    runtime_fingerprint: SessionId,
    last_observed_at: Option<Timestamp>,
    stdout_next_offset: Option<u64>,
    stderr_next_offset: Option<u64>,
    stdout_stored_bytes: u64,
    stderr_stored_bytes: u64,
    #[serde(flatten)]
    loss: Option<Loss>,
}

/// The extra fields in any reply about a process that was lost, as when its runtime disappeared.
#[derive(Serialize)]
pub struct Loss {
    last_known_process: Record,
    diagnostic: Diagnostic,
}

/// Why a process was lost.
#[derive(Serialize)]
struct Diagnostic {
    code: &'static str,
    probable_cause: ProbableCause,
    message: Option<String>,
}

/// Why a process was lost: one of the process tools' fixed names, or else the provider's own reason
/// for taking the runtime back.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ProbableCause {
    RuntimeRecycled,
    RuntimeReclaimed,
    SessionStopped,
    KeeperOrRecordLost,
    #[serde(untagged)]
    Other(Cause),
}

pub fn status(progress: &Progress) -> ProcessStatus {
    match progress.run.state.status {
        _ if !progress.is_confirmed() => ProcessStatus::Unknown,
        _ if is_lost(&progress.run) => ProcessStatus::Lost,
        Status::Queued | Status::Running => ProcessStatus::Running,
        _ => ProcessStatus::Exited,
    }
}

fn is_lost(run: &Run) -> bool {
    run.state.status == Status::Lost || run.state.cause() == Some(&Cause::SessionStopped)
}

fn is_truncated(run: &Run, stream: &str) -> bool {
    run.state.truncated.iter().any(|name| name == stream)
}

pub fn record(progress: &Progress) -> Record {
    let (process, state) = (&progress.run, &progress.run.state);
    let basics = Basics {
        process_id: process.id.clone(),
        pid: state.pid,
        argv: run::argv(process),
        cwd: state.cwd.clone(),
        created_at: process.created_at,
        environment_keys: process.command().map(|command| command.environment_keys.clone()),
        output_limit: process.execution().map(|execution| execution.output_limit),
        status: status(progress),
    };
    let auto_export = export::auto_export(progress).map(|rules| {
        let is_stranded = rules.status == AutoExportStatus::Held && is_lost(process);
        Exports { rules, finished_process: is_stranded.then(|| basics.clone()) }
    });
    let exit = (basics.status == ProcessStatus::Exited).then(|| Exit {
        exit_code: state.exit_code(),
        reason: exit_reason(progress),
        ended_at: run::ended_at(process),
        duration_seconds: run::duration(process).map(time::seconds),
        stdout_total_bytes: state.total_bytes.stdout,
        stderr_total_bytes: state.total_bytes.stderr,
        stdout_truncated: is_truncated(process, "stdout"),
        stderr_truncated: is_truncated(process, "stderr"),
    });
    Record {
        basics,
        label: process.label.clone(),
        auto_export,
        exit,
        warning: state.memory_warning.clone(),
        score: health::score(process),
        caveats: run::caveats(progress).without_stacks(),
    }
}

/// Says why the process exited. Both fields are `None` if it has not exited.
pub fn exit_reason(progress: &Progress) -> ExitReason {
    if status(progress) != ProcessStatus::Exited {
        return ExitReason::default();
    }
    let run = &progress.run;
    ExitReason { cause: run.shown_cause().cloned(), error: run.state.message.clone() }
}

pub fn observed(progress: &Progress, transcript: &Transcript) -> Result<Observed> {
    let stored = transcript.stream_sizes()?;
    let observation = match &progress.run.kind {
        RunKind::Process { execution, read_to, .. } => Some(Observation {
            session: progress.run.session.clone(),
            runtime_fingerprint: execution.session_id.clone(),
            last_observed_at: execution.observed_at,
            stdout_next_offset: read_to.stdout,
            stderr_next_offset: read_to.stderr,
            stdout_stored_bytes: stored.stdout,
            stderr_stored_bytes: stored.stderr,
            loss: loss(progress),
        }),
        _ => None,
    };
    Ok(Observed { record: record(progress), observation })
}

pub fn loss(progress: &Progress) -> Option<Loss> {
    let state = &progress.run.state;
    if !is_lost(&progress.run) {
        return None;
    }
    let (code, probable_cause) = match state.cause() {
        Some(Cause::RuntimeReplaced) => ("runtime_replaced", ProbableCause::RuntimeRecycled),
        Some(Cause::RuntimeLost) => ("runtime_replaced", ProbableCause::RuntimeReclaimed),
        Some(Cause::SessionStopped) => ("process_state_lost", ProbableCause::SessionStopped),
        Some(Cause::ProcessStateLost) | None => {
            ("process_state_lost", ProbableCause::KeeperOrRecordLost)
        }
        Some(cause) => ("runtime_replaced", ProbableCause::Other(cause.clone())),
    };
    let mut last_known_process = record(progress);
    last_known_process.basics.status = ProcessStatus::Running;
    let diagnostic = Diagnostic { code, probable_cause, message: state.message.clone() };
    Some(Loss { last_known_process, diagnostic })
}
