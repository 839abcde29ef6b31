//! A run as it is stored: one flat record, which workers of every version read and write.
//!
//! Its fields keep their names and meanings. A new one needs `#[serde(default)]`.

use std::time::Duration;

use base::Error;
use base::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chunked::Chunked;
use crate::job::Job;
use crate::notebook::NotebookRun;
use crate::{
    Alert, Command, Completion, Execution, LegacyExports, Notices, Run, RunId, RunKind, State,
    Streams, Summary, Transfer,
};

/// What a job stores as its `session_id`. The store's queries find jobs by it.
const JOB_KEY: &str = "";
/// What a transfer stores as its `session_id`. Given the real id, an older worker would look for
/// the run on that session's runtime, not find it, and record it as lost.
const TRANSFER_KEY: &str = "transfer";

#[derive(Serialize, Deserialize)]
pub(super) struct RunRow {
    id: RunId,
    kind: String,
    session_id: String,
    session: String,
    project: String,
    hardware: String,
    units_per_hour: Option<f64>,
    request_id: Option<String>,
    digest: String,
    label: Option<String>,
    argv: Vec<String>,
    environment_keys: Vec<String>,
    cells: usize,
    output_limit: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stall: Option<Duration>,
    created_at: Timestamp,
    observed_at: Option<Timestamp>,
    state: State,
    refusal: Option<Error>,
    consent_url: Option<String>,
    complete: bool,
    output_cut: bool,
    read_to: Streams<Option<u64>>,
    #[serde(default, rename = "exports", skip_serializing_if = "Option::is_none")]
    legacy_exports: Option<LegacyExports>,
    #[serde(default)]
    notebook: Option<Box<NotebookRun>>,
    #[serde(default)]
    chunked: Option<Chunked>,
    #[serde(default)]
    job: Option<Box<Job>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    transfer: Option<Box<Transfer>>,
    /// The id of the run's owner: the job for an attempt or a set-up step, the parent run for an
    /// export, or the session for any other transfer. Runs with an owner are hidden from lists.
    #[serde(default)]
    part_of: Option<String>,
    #[serde(default)]
    pruned_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    summary: Option<Box<Summary>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    alerts: Vec<Alert>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    notices: Option<Notices>,
}

impl From<RunRow> for Run {
    fn from(row: RunRow) -> Self {
        let parent = row.part_of.map(RunId::from);
        let command = Command { argv: row.argv, environment_keys: row.environment_keys };
        let execution = Execution {
            session_id: row.session_id.into(),
            job: parent.clone(),
            units_per_hour: row.units_per_hour,
            output_limit: row.output_limit,
            stall: row.stall,
            observed_at: row.observed_at,
            refusal: row.refusal,
            consent_url: row.consent_url,
            legacy_exports: row.legacy_exports,
        };
        let kind = if let Some(job) = row.job {
            RunKind::Job { command, job }
        } else if let Some(transfer) = row.transfer {
            RunKind::Transfer { parent: parent.filter(|_| transfer.export.is_some()), transfer }
        } else if let Some(notebook) = row.notebook {
            RunKind::Notebook { execution, notebook }
        } else if let Some(plan) = row.chunked {
            RunKind::Chunked { execution, plan }
        } else {
            match row.kind.as_str() {
                "cell" => RunKind::Cell { execution },
                "process" => RunKind::Process { execution, command, read_to: row.read_to },
                _ => RunKind::Unknown { name: row.kind, execution },
            }
        };
        let completion = Completion { output_cut: row.output_cut, pruned_at: row.pruned_at };
        Self {
            id: row.id,
            kind,
            session: row.session,
            project: row.project,
            hardware: row.hardware,
            request_id: row.request_id,
            digest: row.digest,
            label: row.label,
            created_at: row.created_at,
            state: row.state,
            summary: row.summary,
            alerts: row.alerts,
            notices: row.notices,
            completion: row.complete.then_some(completion),
        }
    }
}

impl From<Run> for RunRow {
    fn from(run: Run) -> Self {
        let mut row = Self {
            kind: run.kind.name().to_owned(),
            cells: run.cells(),
            complete: run.is_complete(),
            output_cut: run.is_output_cut(),
            pruned_at: run.pruned_at(),
            id: run.id,
            session: run.session,
            project: run.project,
            hardware: run.hardware,
            request_id: run.request_id,
            digest: run.digest,
            label: run.label,
            created_at: run.created_at,
            state: run.state,
            summary: run.summary,
            alerts: run.alerts,
            notices: run.notices,

            // The remaining fields are defaults, which the `match` below overrides for each kind.
            session_id: String::new(),
            // If this were unset, an older worker would think that a job or a transfer was still
            // waiting for a runtime to confirm it.
            observed_at: Some(run.created_at),
            units_per_hour: None,
            argv: Vec::new(),
            environment_keys: Vec::new(),
            output_limit: 0,
            stall: None,
            refusal: None,
            consent_url: None,
            read_to: Streams::default(),
            legacy_exports: None,
            notebook: None,
            chunked: None,
            job: None,
            transfer: None,
            part_of: None,
        };
        match run.kind {
            RunKind::Cell { execution } | RunKind::Unknown { execution, .. } => {
                row.set_execution(execution)
            }
            RunKind::Notebook { execution, notebook } => {
                row.set_execution(execution);
                row.notebook = Some(notebook);
            }
            RunKind::Chunked { execution, plan } => {
                row.set_execution(execution);
                row.chunked = Some(plan);
            }
            RunKind::Process { execution, command, read_to } => {
                row.set_execution(execution);
                row.set_command(command);
                row.read_to = read_to;
            }
            RunKind::Job { command, job } => {
                row.session_id = JOB_KEY.to_owned();
                row.set_command(command);
                row.job = Some(job);
            }
            RunKind::Transfer { transfer, parent } => {
                row.session_id = TRANSFER_KEY.to_owned();
                row.part_of = Some(parent.as_deref().unwrap_or(&transfer.session_id).to_owned());
                row.transfer = Some(transfer);
            }
        }
        row
    }
}

impl RunRow {
    fn set_execution(&mut self, execution: Execution) {
        self.session_id = execution.session_id.to_string();
        self.part_of = execution.job.map(|job| job.to_string());
        self.units_per_hour = execution.units_per_hour;
        self.output_limit = execution.output_limit;
        self.stall = execution.stall;
        self.observed_at = execution.observed_at;
        self.refusal = execution.refusal;
        self.consent_url = execution.consent_url;
        self.legacy_exports = execution.legacy_exports;
    }

    fn set_command(&mut self, command: Command) {
        self.argv = command.argv;
        self.environment_keys = command.environment_keys;
    }
}
