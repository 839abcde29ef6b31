//! Exports: results that come home once their process has ended, whoever is
//! there to see it. Each is stored with its run, and any process may try it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_client::Lease;
use base::lock::FileLock;
use base::{Backoff, Code, Error, Result, files, locked, time};
use futures_util::future::join_all;
use model::{Export, ExportStatus, ExportTotals, Run, Session, Status};
use serde::Deserialize;
use sessions::{StopRequest, runtime_is_gone};
use store::Durability;
use sync::{Meter, Request};

use crate::transfers::Running;
use crate::{Transferred, Transfers};

const TICK: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);

/// Ends with the transfer, if this attempt made one that succeeded. The stored export says the rest.
pub type Attempt = Running<Option<Arc<Transferred>>>;

/// This process's attempts, by run and index.
#[derive(Default)]
pub struct Attempts(Mutex<HashMap<(String, usize), Attempt>>);

pub fn new_export(request: &Request, exit_codes: Option<Vec<i32>>) -> Export {
    Export {
        automatic: true,
        remote_path: request.remote.clone(),
        local_path: request.local.to_string_lossy().into_owned(),
        exit_codes,
        release: false,
        request: serde_json::json!(request),
        download: None,
        status: ExportStatus::Pending,
        failures: 0,
        attempted_at: None,
        error: None,
        holds_until: None,
        totals: None,
    }
}

pub fn export_request(export: &Export) -> Result<Request> {
    Request::deserialize(&export.request).map_err(Error::internal)
}

impl Transfers {
    /// Stores an export that a caller asks for now, in place of an earlier call's. Returns its index.
    pub fn ask_export(&self, run_id: &str, export: Export) -> Result<usize> {
        let mut index = 0;
        self.change_exports(run_id, |all| {
            let same = |it: &Export| !it.automatic && is_same_place(it, &export);
            index = all.iter().position(same).unwrap_or(all.len());
            all.splice(index..all.len().min(index + 1), [export]);
        })?;
        Ok(index)
    }

    /// Tries a pending export of a run that has ended, or joins the attempt under way.
    pub fn attempt_export(self: &Arc<Self>, run_id: &str, index: usize) -> Attempt {
        let key = (run_id.to_owned(), index);
        let start = || {
            let (transfers, key, meter) = (self.clone(), key.clone(), Meter::default());
            Running::spawn(meter.clone(), async move {
                let outcome = transfers.attempt(&key.0, index, &meter).await;
                locked(&transfers.attempts.0).remove(&key);
                outcome
            })
        };
        locked(&self.attempts.0).entry(key.clone()).or_insert_with(start).clone()
    }

    async fn attempt(
        self: &Arc<Self>,
        run_id: &str,
        index: usize,
        meter: &Meter,
    ) -> Result<Option<Arc<Transferred>>> {
        let lock = self.settings.lock_path(&format!("{run_id}.export-{index}"));
        let lock = FileLock::exclusive(&lock).await?;
        let run = self.runs.get(run_id)?;
        let export = &run.exports.all()[index];
        if export.status != ExportStatus::Pending {
            return Ok(None);
        }
        let is_wanted =
            |codes: &Vec<i32>| run.state.exit_code.is_some_and(|it| codes.contains(&it));
        if export.automatic && (run.state.status == Status::Lost || run.state.never_started()) {
            let why = Error::new(Code::RunNotFound, "its process was lost or never started");
            return self.change_exports(run_id, |all| all[index].hold(why)).map(|_| None);
        } else if !export.exit_codes.as_ref().is_none_or(is_wanted) {
            let skip = |all: &mut Vec<Export>| all[index].status = ExportStatus::Skipped;
            return self.change_exports(run_id, skip).map(|_| None);
        }

        let session = self.sessions.get(&run.session_id)?;
        let transfer = async {
            if let Some(download) = &export.download {
                return self.download(&session, run_id, index, download, meter).await;
            }
            self.transfer(&session, &export_request(export)?, Lease::given_or_new(None), meter)
                .await
        };
        let outcome = tokio::select! {
            outcome = transfer => outcome,
            abandoned = self.abandoned(run_id, index) => return abandoned.map(|()| None),
        };
        let hold = self.settings.hold;
        // One transaction, so that no crash leaves the results home and the release forgotten.
        let releases = self.store.write(Durability::Synced, |tables| {
            let change = |run: &mut Run| run.exports.change(|all| note(all, index, &outcome, hold));
            let run = tables.update(run_id, change)?;
            let releases = outcome.is_ok() && run.exports.all()[index].release;
            if releases {
                let StopRequest { reason, force, keep, .. } = StopRequest::exported();
                tables
                    .update(&session.id, |it: &mut Session| it.begin_stop(reason, force, keep))?;
            }
            Ok(releases)
        })?;
        if outcome.is_ok() && export.download.is_some() {
            self.finish_download(&session, &self.runs.get(run_id)?.exports.all()[index]).await;
        }
        match &outcome {
            Ok(_) => lock.remove(),
            Err(error) => tracing::warn!(run = run_id, exception = %error, "an export failed"),
        }
        if releases {
            // The session's background task carries the stop out, even if the caller has gone.
            self.scheduler.wake();
        }
        Ok(outcome.ok().map(Arc::new))
    }

    async fn abandoned(&self, run_id: &str, index: usize) -> Result<()> {
        while self.runs.get(run_id)?.exports.all()[index].status == ExportStatus::Pending {
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }

    /// Gives up the run's exports to this place and deletes their stage.
    /// Returns whether any was pending, and whether there was a stage.
    pub async fn abandon_export(&self, run_id: &str, request: &Request) -> Result<(bool, bool)> {
        let (place, mut was_pending) = (new_export(request, None), false);
        self.change_exports(run_id, |all| {
            for export in all.iter_mut().filter(|export| is_same_place(export, &place)) {
                was_pending |= export.status == ExportStatus::Pending;
                export.hold(Error::new(Code::LogsNotHome, "it was abandoned by a caller"));
            }
        })?;
        let _stage_lock = FileLock::exclusive(&request.lock_path()).await?;
        let stage = request.stage_beside();
        let existed = stage.symlink_metadata().is_ok();
        files::remove(&stage).map(|()| (was_pending, existed))
    }

    /// The session's duty: tries each export when it is due, and a failed one ever less often.
    pub(crate) async fn keep_exporting(self: &Arc<Self>, session_id: &str) -> Result<Infallible> {
        let mut changes = self.store.changes(session_id);
        loop {
            let due = self.due_exports(session_id)?;
            if due.is_empty() {
                changes.next().await;
                continue;
            }
            for (run_id, index, export) in due {
                let pauses = Backoff::new(self.settings.export_retry, SLOWEST_RETRY);
                // The last try's time seeds the jitter, so that every tick finds the same pause.
                let has_waited = |tried_at: time::Timestamp| {
                    let (earlier, seed) =
                        (export.failures.saturating_sub(1), tried_at.as_nanosecond());
                    time::distance(tried_at) >= pauses.seeded_pause(earlier, seed as u64)
                };
                if export.attempted_at.is_none_or(has_waited) {
                    self.attempt_export(&run_id, index);
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Tries every export that is due, and fails if one that still holds the runtime is not home.
    /// Returns whether there was any to try.
    pub(crate) async fn finish_exports(self: &Arc<Self>, session_id: &str) -> Result<bool> {
        let mut due = self.due_exports(session_id)?;
        due.retain(|(_, _, export)| export.holds_runtime());
        let had_any = !due.is_empty();
        let attempts: Vec<_> = due.iter().map(|it| self.attempt_export(&it.0, it.1)).collect();
        join_all(attempts.iter().map(Attempt::finished))
            .await
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
        for (run_id, index, _) in due {
            let export = self.runs.get(&run_id)?.exports.all()[index].clone();
            let is_owed = export.holds_runtime() || !export.automatic;
            if let Some(cause) = export.error.filter(|cause| is_owed && !runtime_is_gone(cause)) {
                let message = format!("`{}` is not home: {}", export.remote_path, cause.message());
                return Err(Error::new(Code::LogsNotHome, message)
                    .with_hint("Mend the cause and call colab_stop again. colab_process_export_cleanup gives the export up; force=true releases the runtime without it.")
                    .with("process_id", run_id)
                    .with("remote_path", export.remote_path)
                    .with("local_path", export.local_path)
                    .with("cause", cause.code()));
            }
        }
        Ok(had_any)
    }

    /// For a session that is being stopped.
    pub(crate) fn give_up_exports(&self, session_id: &str) -> Result<()> {
        let why = Error::new(Code::AssignmentGone, "its session was stopped first");
        for run in self.store.read(|tables| tables.exporting_runs(session_id))? {
            self.change_exports(&run.id, |all| {
                for export in all {
                    // An export that was failing keeps its own error, which says more.
                    export.hold(export.error.clone().unwrap_or_else(|| why.clone()));
                }
            })?;
        }
        Ok(())
    }

    fn due_exports(&self, session_id: &str) -> Result<Vec<(String, usize, Export)>> {
        let runs = self.store.read(|tables| tables.exporting_runs(session_id))?;
        let due = runs.iter().flat_map(|run| {
            let pending = run.exports.pending();
            let due = pending.filter(|(_, it)| run.state.has_ended() || it.download.is_some());
            due.map(|(index, export)| (run.id.clone(), index, export.clone()))
        });
        Ok(due.collect())
    }

    pub(crate) fn change_exports(
        &self,
        run_id: &str,
        change: impl FnOnce(&mut Vec<Export>),
    ) -> Result<Run> {
        let change = |run: &mut Run| run.exports.change(change);
        self.store.write(Durability::Synced, |tables| tables.update(run_id, change))
    }
}

pub fn is_same_place(a: &Export, b: &Export) -> bool {
    a.remote_path == b.remote_path && a.local_path == b.local_path
}

fn note(all: &mut [Export], index: usize, outcome: &Result<Transferred>, hold: Duration) {
    let export = &mut all[index];
    export.attempted_at = Some(time::now());
    match outcome {
        Ok(Transferred { report, .. }) => {
            let totals = ExportTotals {
                total_bytes: report.total_bytes,
                wire_bytes: report.wire_bytes,
                compression: report.compression().to_owned(),
                files_transferred: report.moved.len(),
                files_skipped: report.same.len(),
                left_out_count: report.left.len(),
            };
            // A rule that fails on its own limits is settled by a call with wider ones.
            let done = export.clone();
            let is_settled = |it: &Export| {
                it.status == ExportStatus::Pending && it.failures > 0 && is_same_place(it, &done)
            };
            for (at, export) in all.iter_mut().enumerate() {
                if at == index || is_settled(export) {
                    (export.status, export.error) = (ExportStatus::Exported, None);
                    export.totals = Some(totals.clone());
                }
            }
        }
        Err(_) if export.status != ExportStatus::Pending => {}
        Err(error) if runtime_is_gone(error) || !export.automatic => export.hold(error.clone()),
        Err(error) => {
            (export.failures, export.error) = (export.failures + 1, Some(error.clone()));
            export.holds_until.get_or_insert_with(|| time::from_now(hold));
        }
    }
}
