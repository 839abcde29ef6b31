//! Its processes, as runs. The agent gives each a keeper when it is first polled.

use std::collections::BTreeMap;
use std::path::Path;

use base::{Code, Error, Result, time};
use futures_util::future::join_all;
use runs::{Submission, Task};
use runtime::{CallError, Operation};
use serde::Deserialize;
use serde_json::{Value, json};
use store::{
    Durability, Export, ExportStatus, ExportTotals, Inheritance, Phase, Run, Session, State,
    Status, Streams, Tables,
};
use sync::{Direction, Limits, Mode, Request};

use super::files::{AutoExport, Id, Process, Rule};
use crate::work::{Work, new_export, runtime_is_gone};

const DEFAULT_OUTPUT_LIMIT: u64 = 10_000_000;

#[derive(Deserialize)]
struct Unrecorded {
    process_id: Id,
    #[serde(flatten)]
    process: Process,
}

impl Work {
    pub(super) fn insert_processes(
        &self,
        tables: &Tables,
        session: &Session,
        theirs: &BTreeMap<Id, Process>,
    ) -> Result<()> {
        if session.phase > Phase::Saving {
            return Ok(());
        }
        let mut theirs: Vec<_> = theirs.iter().collect();
        theirs.sort_by_key(|(_, process)| process.created_at);
        for (Id(id), process) in theirs {
            match tables.get::<Run>(id)? {
                None => tables.insert(&self.as_run(session, id, process)?)?,
                Some(known) if known.argv.is_empty() && process.argv.is_some() => {
                    let whole = self.as_run(session, id, process)?;
                    tables.update(id, |run: &mut Run| {
                        (run.argv, run.environment_keys) = (whole.argv, whole.environment_keys);
                        (run.created_at, run.output_limit) = (whole.created_at, whole.output_limit);
                    })?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// A process whose start was never answered is on record only on its runtime.
    pub(super) async fn import_unrecorded(&self) -> Result<()> {
        if !self.sessions.store.exists() {
            return Ok(());
        }
        let is_due = |it: &Session| it.phase == Phase::Ready && super::is_incomplete(it);
        let due = self.sessions.tracked()?.into_iter().filter(is_due);
        join_all(due.map(|session| self.ask_runtime(session))).await.into_iter().collect()
    }

    pub(super) async fn ask_runtime(&self, session: Session) -> Result<()> {
        // Only the files have the export rules, and a run that is stored without them stays so.
        // Any server may have this session's duty, whatever its providers.
        self.import_once().await?;
        let mut known = self.sessions.store.read(|tables| tables.processes(&session.id))?;
        known.retain(|run| !run.argv.is_empty());
        let known: Vec<String> = known.into_iter().map(|run| run.id).collect();
        let ask = Operation::new("inherited", json!({"known": known}));
        let answer = self.agents.of(&session.id).call(&ask).await;
        let found: Vec<Unrecorded> = match answer.map_err(CallError::into_cause) {
            Ok(reply) => reply.result()?,
            Err(error) if runtime_is_gone(&error) => return Ok(()),
            Err(error) => return Err(error),
        };
        let found = found.into_iter().map(|it| (it.process_id, it.process)).collect();
        self.sessions.store.write(Durability::Synced, |tables| {
            let complete = |it: &mut Session| it.inheritance = Some(Inheritance::Complete);
            self.insert_processes(tables, &tables.update(&session.id, complete)?, &found)
        })
    }

    fn as_run(&self, session: &Session, id: &str, theirs: &Process) -> Result<Run> {
        let argv = theirs.argv.clone().unwrap_or_default();
        let exports = theirs
            .auto_export
            .iter()
            .flat_map(|all| all.rules.iter().map(move |rule| self.as_export(session, all, rule)));
        let submission = Submission {
            cwd: theirs.cwd.clone(),
            output_limit: theirs.output_limit.unwrap_or(DEFAULT_OUTPUT_LIMIT),
            exports: exports.collect(),
            ..Submission::new(Task::Process { argv, environment: BTreeMap::new() })
        };
        let run = submission.record(session, &session.project)?;
        let seen_at = theirs.last_observed_at.unwrap_or(run.created_at);
        Ok(Run {
            id: id.to_owned(),
            environment_keys: theirs.environment_keys.clone().unwrap_or_default(),
            created_at: theirs.created_at.unwrap_or(seen_at),
            // Or it would be fenced, as a run that we may have failed to send.
            observed_at: Some(seen_at),
            read_to: Streams {
                stdout: theirs.stdout_next_offset,
                stderr: theirs.stderr_next_offset,
            },
            state: State { cwd: run.state.cwd.clone(), ..last_known(theirs) },
            ..run
        })
    }

    fn as_export(&self, session: &Session, all: &AutoExport, rule: &Rule) -> Export {
        let limits = Limits { chunk_size: rule.limits.chunk_size.max(1), ..rule.limits };
        let (kind, local) = ((Direction::Pull, Mode::Export), Path::new(&rule.local_path));
        let request =
            self.transfer_request(session, kind, local, &rule.remote_path, self.settings.roots());
        let request = request.map(|it| Request { overwrite: rule.overwrite, limits, ..it });
        let mut export = match &request {
            Ok(request) => new_export(request, rule.exit_codes.clone()),
            Err(_) => refused(rule),
        };
        let result = all.results.as_ref().and_then(|all| all.get(&rule.rule_id));
        let result = result.unwrap_or(&Value::Null);
        match (result["status"].as_str(), request) {
            (Some("exported"), _) => {
                (export.status, export.totals) = (ExportStatus::Exported, Some(totals(result)));
                export.attempted_at = all.last_attempt_at;
            }
            (Some("skipped"), _) => export.status = ExportStatus::Skipped,
            (_, Err(why)) => export.hold(why),
            _ if all.status.as_deref() == Some("held") => {
                export.hold(Error::new(Code::LogsNotHome, "the Python colab-mcp had given it up"));
            }
            _ => {}
        }
        export
    }
}

/// What is shown if the runtime has gone. Otherwise the runtime's own record replaces it.
fn last_known(theirs: &Process) -> State {
    let running = State {
        status: Status::Running,
        pid: theirs.pid,
        started_at: theirs.created_at.map(|at| at.as_millisecond()),
        ..State::default()
    };
    // Its `status` is no guide: a read of the output notes that, but not how it ended.
    let Some(ended_at) = theirs.ended_at.or(theirs.exit_code.map(|_| time::now())) else {
        return running;
    };
    State {
        status: if theirs.exit_code == Some(0) { Status::Succeeded } else { Status::Failed },
        ended_at: Some(ended_at.as_millisecond()),
        exit_code: theirs.exit_code,
        message: theirs.error.as_ref().and_then(Value::as_str).map(str::to_owned),
        total_bytes: Streams {
            stdout: theirs.stdout_total_bytes.unwrap_or_default(),
            stderr: theirs.stderr_total_bytes.unwrap_or_default(),
        },
        ..running
    }
}

/// A rule with a path that tools may not use here. It is kept to be shown, with the reason.
fn refused(rule: &Rule) -> Export {
    Export {
        download: None,
        holds_until: None,
        automatic: true,
        remote_path: rule.remote_path.clone(),
        local_path: rule.local_path.clone(),
        exit_codes: rule.exit_codes.clone(),
        release: false,
        request: json!({"overwrite": rule.overwrite, "limits": rule.limits}),
        status: ExportStatus::Pending,
        failures: 0,
        attempted_at: None,
        error: None,
        totals: None,
    }
}

fn totals(result: &Value) -> ExportTotals {
    let count = |name: &str| result[name].as_u64().unwrap_or_default();
    ExportTotals {
        total_bytes: count("total_bytes"),
        wire_bytes: count("wire_bytes"),
        compression: result["compression"].as_str().unwrap_or("none").to_owned(),
        files_transferred: count("files_transferred") as usize,
        files_skipped: count("files_skipped") as usize,
        left_out_count: 0,
    }
}
