//! Starts runs, and keeps one [`Follower`] to copy the output of each run that this process tracks.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_client::operations::{SendSignal, Signal};
use base::lock::FileLock;
use base::{Code, Error, Result, Settings, files, locked};
use model::{Cause, Phase, Run, RunId, Session, Status, usable};
use serde_json::json;
use sessions::Sessions;
use store::{Durability, Store};
use tokio::sync::RwLock;
use tokio_util::task::AbortOnDropHandle;

use crate::follower::{CopiedRuns, Follower};
use crate::notebooks::NotebookFiles;
use crate::{Pace, Submission, Transcript, Watch};

/// Bounds on the grace period after a signal, in which a failing exit counts as caused by it.
const SHORTEST_GRACE: Duration = Duration::from_millis(500);
const LONGEST_GRACE: Duration = Duration::from_secs(30);

/// A file's name and content.
type Attachment = (&'static str, Vec<u8>);
type Followers = Mutex<HashMap<RunId, (Arc<Follower>, AbortOnDropHandle<()>)>>;

pub struct Runs {
    pub notebooks: NotebookFiles,
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Arc<Store>,
    pub(crate) sessions: Arc<Sessions>,
    followers: Arc<Followers>,
    /// Each run that is being sent to its runtime holds a read lock, so that an exit can wait for
    /// all.
    sending: Arc<RwLock<()>>,
    copied_runs: Arc<CopiedRuns>,
}

impl Runs {
    /// The file in a run's folder that has its cells' code, for display. If the run is started with
    /// an attachment of this name, that is kept instead.
    pub const SOURCE: &str = "source.json";

    pub fn new(sessions: Arc<Sessions>) -> Arc<Self> {
        Arc::new(Self {
            notebooks: NotebookFiles::new(sessions.settings.clone()),
            settings: sessions.settings.clone(),
            store: sessions.store.clone(),
            sessions,
            followers: Arc::default(),
            sending: Arc::default(),
            copied_runs: Arc::default(),
        })
    }

    pub fn get(&self, id: &RunId) -> Result<Run> {
        let run = self.store.read(|tables| tables.get(id))?;
        run.ok_or_else(|| Error::new(Code::RunNotFound, format!("no run has id `{id}`")))
    }

    pub fn exports_of(&self, run: &Run) -> Result<Vec<Run>> {
        self.store.read(|tables| tables.exports_of(run))
    }

    pub fn transcript(&self, run: &Run) -> Result<Transcript> {
        Transcript::of(&self.store, run)
    }

    /// The code of each cell, as it was sent.
    pub fn source(&self, run: &Run) -> Vec<String> {
        let stored = std::fs::read(self.store.output(run).path(Self::SOURCE));
        stored.ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// The earlier run that this submission repeats, if there is one. It is
    /// found even when its session is long gone.
    pub fn repeated(&self, submission: &Submission, session: Option<&str>) -> Result<Option<Run>> {
        let Some(id) = &submission.request_id else { return Ok(None) };
        let earlier = self.store.read(|tables| tables.run_by_request(id))?;
        earlier.map(|earlier| submission.repeat_of(earlier, session)).transpose()
    }

    /// Stores the run, then sends it in the background; or joins the run that already has its
    /// `request_id`. Dropping the returned [`Watch`] does not stop the run.
    pub fn start(&self, session: &Session, submission: Submission, pace: Pace) -> Result<Watch> {
        self.start_with(session, submission, &[], pace)
    }

    /// Like [`Self::start`], but first writes `attachments` into the run's folder.
    pub fn start_with(
        &self,
        session: &Session,
        submission: Submission,
        attachments: &[Attachment],
        pace: Pace,
    ) -> Result<Watch> {
        let mut run = submission.record(session, &self.sessions.project)?;
        if let Some(execution) = run.execution_mut() {
            execution.stall = self.settings.stall;
        }
        run.enable_notices(&self.settings);
        let output = self.store.output(&run);
        let discard = || drop(files::remove_folder(&output.path("")));
        for (name, content) in attachments {
            files::write_private(&output.path(name), content).inspect_err(|_| discard())?;
        }
        // Take the sending lock before storing the run. While it is held, no other process
        // concludes that the run will never be sent.
        let sending = FileLock::try_exclusive(&Follower::sending_lock(&self.sessions, &run.id))?;
        let earlier = self.store.write(Durability::Synced, |tables| {
            if let Some(id) = &run.request_id
                && let Some(earlier) = tables.run_by_request(id)?
            {
                return submission.repeat_of(earlier, Some(&session.name)).map(Some);
            }
            // Check the session inside the transaction, as a stop or an idle release may have just
            // begun.
            let now: Session = usable(tables.get(&session.id)?.unwrap_or_else(|| session.clone()))?;
            if now.phase() > Phase::Ready {
                return Err(Error::new(
                    Code::AssignmentGone,
                    format!("`{}` is stopping", now.name),
                ));
            }
            tables.insert(&run)?;
            for (index, export) in submission.exports.iter().enumerate() {
                tables.insert(&run.new_export(index, export.clone()))?;
            }
            Ok(None)
        });
        if !matches!(earlier, Ok(None)) {
            discard();
            sending.into_iter().for_each(FileLock::remove);
            return earlier.map(|earlier| self.watch(earlier.unwrap_or(run), pace));
        }
        if let Err(error) = self.keep_source(&run, submission.cells()) {
            tracing::warn!(run = %run.id, exception = %error, "the run's source was not kept");
        }
        let submission = Submission { cwd: run.state.cwd.clone(), ..submission };
        Ok(Watch::new(self.follower(run, Some((submission, sending))), pace, 0))
    }

    pub fn watch(&self, run: Run, pace: Pace) -> Watch {
        let old_alerts = run.delivered_alerts();
        Watch::new(self.follower(run, None), pace, old_alerts)
    }

    /// Copies the run's output to this machine in the background, until the run is complete.
    pub fn follow(&self, run: Run) {
        self.follower(run, None);
    }

    /// Fetches the newest output of a run that is past its output limit, which the runtime
    /// otherwise buffers in memory. With `cues`, it does so only if that output contains one of
    /// those strings. For any other run this does not contact the runtime.
    pub async fn fetch_end(&self, run: Run, cues: Vec<String>) -> Result<()> {
        let attempt = run.job().and_then(|job| job.attempt()?.run_id.as_ref());
        let source = attempt.map_or_else(|| Ok(run.clone()), |id| self.get(id))?;
        if !source.state.holds_end || source.is_complete() {
            return Ok(());
        }
        self.watch(source, Pace::Eager).copy_to_end(cues).await
    }

    /// Waits until this process has finished sending all its runs. A run left unsent at exit would
    /// be cancelled by the next process, although its caller already has its id.
    pub async fn finish_sending(&self) {
        drop(self.sending.write().await);
    }

    /// Ends a run whose runtime is no longer there to end it.
    pub fn close(&self, run: Run, why: &Error) -> Result<Run> {
        self.follower(run, None).close(why)
    }

    /// Sends `TERM`, `KILL` or `INT` to a process and all its descendants. Any
    /// of them interrupts a cell. Returns the status that the run had.
    pub async fn signal(&self, watch: &mut Watch, signal: Signal) -> Result<Status> {
        self.signal_and_expect(watch, signal, LONGEST_GRACE).await
    }

    /// Like [`Self::signal`], for a caller who will wait `wait` for the end. If the process
    /// outlasts the wait, a later exit with an error counts as its own failure, and not as caused
    /// by the signal.
    pub async fn signal_and_expect(
        &self,
        watch: &mut Watch,
        signal: Signal,
        wait: Duration,
    ) -> Result<Status> {
        self.send_signal(watch, signal, wait, false).await
    }

    /// Sends `TERM` to a run's main program alone, so that it can save while its child processes
    /// live.
    pub async fn ask_to_stop(&self, watch: &mut Watch) -> Result<Status> {
        self.send_signal(watch, Signal::Term, LONGEST_GRACE, true).await
    }

    async fn send_signal(
        &self,
        watch: &mut Watch,
        signal: Signal,
        wait: Duration,
        program_only: bool,
    ) -> Result<Status> {
        // Wait until the runtime is known to have the run, so that the signal cannot arrive first.
        watch.until(|progress| progress.is_confirmed() || progress.error.is_some()).await;
        let run = watch.run();
        // An ended run needs no signal, unless its supervising process died and may have left it
        // running.
        if run.state.has_ended() && run.state.cause() != Some(&Cause::ProcessStateLost) {
            return Ok(run.state.status);
        }
        let grace = wait.clamp(SHORTEST_GRACE, LONGEST_GRACE).as_secs_f64();
        let order =
            SendSignal { run: run.id.clone(), id: base::random_id(), signal, grace, program_only };
        Ok(self.sessions.agent(run.session_id()?).call(&order).await?.status)
    }

    fn keep_source(&self, run: &Run, cells: &[String]) -> Result<()> {
        let path = self.store.output(run).path(Self::SOURCE);
        if cells.is_empty() || path.exists() {
            return Ok(());
        }
        let cells: Vec<String> = cells.iter().map(|cell| base::secret::scrub(cell)).collect();
        let written = files::open_private(&path)?.write_all(json!(cells).to_string().as_bytes());
        written.map_err(|cause| Error::io("write", &path, cause))
    }

    fn follower(&self, run: Run, unsent: Option<(Submission, Option<FileLock>)>) -> Arc<Follower> {
        let mut followers = locked(&self.followers);
        if let Some((follower, _)) = followers.get(&run.id).filter(|_| unsent.is_none()) {
            follower.take_stored(run);
            return follower.clone();
        }
        let (id, complete) = (run.id.clone(), run.is_complete());
        // A background task may have started a follower since the run was inserted.
        let follower = match followers.remove(&id) {
            Some((follower, _)) => follower,
            None => Arc::new(Follower::new(self.sessions.clone(), run, self.copied_runs.clone())),
        };
        if !complete {
            let (task_follower, all) = (follower.clone(), Arc::downgrade(&self.followers));
            let unsent = unsent.map(|unsent| (unsent, self.sending.clone().try_read_owned()));
            let task = tokio::spawn(async move {
                if let Some(((submission, sending), _counted)) = unsent {
                    task_follower.submit(&submission).await;
                    sending.into_iter().for_each(FileLock::remove);
                }
                task_follower.follow().await;
                all.upgrade().and_then(|all| locked(&all).remove(&task_follower.id));
            });
            followers.insert(id, (follower.clone(), AbortOnDropHandle::new(task)));
        }
        follower
    }
}
