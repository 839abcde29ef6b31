//! Copies a job's checkpoints from its runtime to this machine.
//!
//! A *set* is all the files of one checkpoint. It is frozen (snapshotted) on the runtime,
//! downloaded beside the last verified set (the *good* set), checked, and only then replaces it.

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use agent_client::operations::Program;
use agent_client::operations::{FreeCheckpointCopies, FreezeCheckpoint, Frozen, Operation};
use agent_client::{CallError, Envelope};
use base::roots::Roots;
use base::{Code, Error, Result, files, time};
use model::Session;
use model::job::Checkpoint;
use serde_json::json;
use sync::local::{self, Delivery};
use sync::{Digests, Direction, Filter, Meter, Mode, Reason, Report, Request};
use tokio::task::block_in_place;

use crate::driver::Driver;
use crate::environment::real_path;
use crate::folder::{Delivered, Set};

/// The runtime folder for a job's checkpoint snapshots and state, next to its working directory.
pub const OURS: &str = ".colab-mcp-job";
/// The folder in `output_dir` for files that may be half written.
pub const UNVERIFIED: &str = "unverified";
/// How long the agent waits for checkpoint files that are being written to stop changing.
const SETTLE_SECONDS: f64 = 5.0;
/// How long to wait for a checkpoint operation. Copying a large set on a slow disk takes minutes.
const PATIENCE: Duration = Duration::from_secs(1800);

/// The most log files to exclude when downloading checkpoint files, as each adds a filter rule. Any
/// further logs are simply downloaded too.
const MOST_LOGS_SKIPPED: usize = 1000;
const OVER_LIMIT: &str = "The checkpoints are larger than COLAB_MCP_RESCUE_GB, so only the newest \
    saves that fit come home while the job runs. Name them in `checkpoints` to lift that limit.";

/// The point in a job at which the last checkpoint of an ended program is collected.
#[derive(Clone, Copy, PartialEq)]
pub enum Taking {
    /// The checkpoint files on the runtime are about to be deleted for a restart.
    BetweenAttempts,
    /// The job is ending, and its results are downloaded next.
    AtTheEnd,
}

/// Returns an error that names the files missing from the checkpoint snapshot, if there are any.
fn shortfall_of(frozen: &Frozen) -> Option<Error> {
    let (path, why) = frozen.left.first()?;
    let others = match frozen.left.len() - 1 {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let message = format!("the checkpoint lacks {path:?} ({why}){others}");
    Some(Error::new(Code::TransferIncomplete, message))
}

fn checkpoint_of(set: &Set, bytes: u64) -> Checkpoint {
    let (id, files, taken_at) = (set.id(), set.files.len(), time::now());
    Checkpoint { id, files, bytes, taken_at, newest: None, saved_at: None, is_guess: false }
}

/// The checkpoint files that have been downloaded into the job's `incoming` folder.
struct Pulled {
    set: Set,
    bytes: u64,
    /// Set if some of the files could not be copied.
    shortfall: Option<Error>,
}

impl Driver {
    /// The runtime path of the file in which the job's program can report that it is mid-save.
    pub(crate) fn state_file(&self, session: &Session) -> String {
        format!("{}/checkpoint-state", real_path(session, &self.plan.beside(OURS)))
    }

    /// Downloads the running program's newest checkpoint and its logs. If the newest checkpoint
    /// files did not reach `output_dir`, returns the reason.
    pub(crate) async fn take_checkpoint(&self, session: &Session) -> Result<Option<String>> {
        let frozen = self.freeze(session, Program::Running).await?;
        let fetched = self.fetch(session, &frozen).await;
        // Fetch the logs even if the checkpoint failed, and do not let them fail the checkpoint.
        // They are tried again with the next checkpoint.
        if let Err(error) = self.fetch_logs(session, &frozen.logs, false).await {
            tracing::debug!(job = %self.id, exception = %error, "a job's logs were not copied");
        }
        let delivered = self.deliver_progress();
        fetched?;
        self.warn(frozen.is_over_limit.then(|| OVER_LIMIT.to_owned()))?;
        Ok(match delivered {
            Ok(()) => shortfall_of(&frozen).map(|it| it.message().to_owned()).or(frozen.unsettled),
            Err(cause) => Some(format!("it is safe, but not in `output_dir`: {}", cause.message())),
        })
    }

    /// Copies the checkpoint and the logs to `output_dir` while the job is still running.
    pub(crate) fn deliver_progress(&self) -> Result<()> {
        // Most looks find nothing new, and need not read every other job's record.
        if !self.has_new_checkpoint()? && self.folder.read_logs().undelivered().is_empty() {
            return Ok(());
        }
        // Two jobs that share `output_dir` and use the default checkpoint patterns would keep
        // displacing each other's files. With explicit patterns, the second job is refused.
        if self.plan.usual_checkpoints && self.shares_output_dir()? {
            return Ok(());
        }
        self.deliver_new_checkpoint().and(self.deliver_logs())
    }

    pub(crate) async fn freeze(&self, session: &Session, program: Program) -> Result<Frozen> {
        if !self.plan.has_checkpoints() {
            return Ok(Frozen::default());
        }
        let (job, patterns) = (self.job()?, self.plan.checkpoints.iter());
        let freeze = FreezeCheckpoint {
            folder: self.plan.workdir(),
            ours: self.plan.beside(OURS),
            rules: self.filter().rules()?,
            program,
            wait: if program == Program::Running { SETTLE_SECONDS } else { 0.0 },
            patterns: patterns.map(|it| it.trim_start_matches("./").to_owned()).collect(),
            usual: self.usual_names(session)?,
            run: job.attempt().and_then(|attempt| attempt.run_id.clone()),
            home: job.checkpoint.map(|checkpoint| checkpoint.id),
        };
        let mut frozen = self.ask(session, &freeze).await?;
        // An incomplete snapshot must not replace a stored checkpoint that has the missing files.
        if let Some(shortfall) = shortfall_of(&frozen)
            && let Some(good) = self.current_set()?
            && frozen.left.iter().any(|(path, _)| good.has_any_at(path))
        {
            (frozen.id, frozen.unsettled) = (None, Some(shortfall.message().to_owned()));
        }
        Ok(frozen)
    }

    /// Downloads the last checkpoint and the logs of a program that has ended. Files that may be
    /// half written never replace a verified checkpoint. At the job's end they become the
    /// checkpoint if the job has no other.
    pub(crate) async fn take_last_checkpoint(
        &self,
        session: &Session,
        program: Program,
        taking: Taking,
    ) -> Result<()> {
        let (is_end, is_usual) = (taking == Taking::AtTheEnd, self.plan.usual_checkpoints);
        let frozen = self.freeze(session, program).await?;
        self.warn(frozen.into_mounts.iter().map(|path| {
            format!("The checkpoint {path:?} leads into a mount, so its files stay there.")
        }))?;
        let mut shortfall = shortfall_of(&frozen);
        let unsettled = match self.fetch(session, &frozen).await {
            // One file that cannot be copied must not prevent saving the others.
            Err(error) if error.code() == Code::TransferIncomplete => {
                Some(shortfall.insert(error).message().to_owned())
            }
            fetched => fetched.map(|()| frozen.unsettled.clone())?,
        };
        // With the default checkpoint patterns a missed log is no error, as it is downloaded later
        // with the job's results.
        let logs = self.fetch_logs(session, &frozen.logs, !is_usual).await;
        match unsettled {
            Some(why) if !is_usual => {
                let may_adopt = is_end && !frozen.is_mid_save;
                shortfall =
                    shortfall.or(self.take_unfrozen(session, &frozen, &why, may_adopt).await?);
            }
            Some(why) if !is_end && !frozen.is_over_limit => {
                self.set_newer_aside(session, &frozen, &why).await?;
            }
            _ => {}
        }
        match logs {
            Err(error) if error.code() == Code::TransferIncomplete => {
                shortfall = shortfall.or(Some(error));
            }
            logs => logs?,
        }
        // An incomplete checkpoint is an error only at the job's end, not between attempts.
        shortfall.filter(|_| is_end && !is_usual).map_or(Ok(()), Err)
    }

    /// Saves to `unverified` the files that match the default checkpoint patterns but are not in
    /// the stored checkpoint, as a restart is about to delete them.
    async fn set_newer_aside(&self, session: &Session, frozen: &Frozen, why: &str) -> Result<()> {
        let (incoming, good) = (self.incoming()?, self.current_set()?.unwrap_or_default());
        let mut files = match self.pull_paths(session, &incoming, frozen.newer.clone()).await {
            Err(error) if error.code() == Code::EmptySelection => return Ok(()),
            pulled => pulled?.digests(),
        };
        files.retain(|path, digest| good.files.get(path) != Some(digest));
        self.deliver_unverified(&incoming, &files, why)
    }

    pub(crate) fn deliver_unverified(&self, from: &Path, files: &Digests, why: &str) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let aside = self.output_dir()?.join(UNVERIFIED);
        self.deliver(&self.delivery(from, files, &aside))?;
        let aside = aside.display();
        self.warn([format!("Files newer than the checkpoint are in {aside}, as {why}.")])
    }

    /// Downloads `paths`, relative to the job's working directory, into the local folder `into`.
    pub(crate) async fn pull_paths(
        &self,
        session: &Session,
        into: &Path,
        paths: Vec<String>,
    ) -> Result<Report> {
        let (transfers, kind) = (&self.jobs.transfers, (Direction::Pull, Mode::Copy));
        let request = Request {
            filter: Filter { no_git: true, ..Filter::default() },
            only: Some(paths),
            state: self.folder.sync_state(),
            overwrite: true,
            ..transfers.transfer_request(
                session,
                kind,
                into,
                &self.plan.workdir(),
                Roots::anywhere(),
            )?
        };
        Ok(transfers.transfer(session, &request, &Meter::default()).await?.report)
    }

    /// Downloads the checkpoint files straight from the job's working directory, instead of from a
    /// snapshot. Returns `Ok(Some(error))` if some could not be copied.
    async fn take_unfrozen(
        &self,
        session: &Session,
        frozen: &Frozen,
        why: &str,
        may_adopt: bool,
    ) -> Result<Option<Error>> {
        let logs = frozen.logs.iter().map(|(path, ..)| path).take(MOST_LOGS_SKIPPED);
        let mut filter = self.filter();
        filter
            .not_places
            .extend(frozen.into_mounts.iter().chain(logs).map(|it| Filter::literal(it)));
        let Pulled { set, bytes, shortfall } =
            match self.pull_set(session, &self.plan.workdir(), filter).await {
                Err(error) if error.code() == Code::EmptySelection => return Ok(None),
                pulled => pulled?,
            };
        let good = self.current_set()?.map(|good| good.with_aliases());
        if set.files.is_empty() || good.as_ref().is_some_and(|good| !set.adds_to(good)) {
            return Ok(shortfall);
        }
        if frozen.is_whole && (shortfall.is_none() || good.is_none()) {
            self.adopt(&set, checkpoint_of(&set, bytes))?;
        } else if good.is_none() && may_adopt {
            self.adopt(&set, checkpoint_of(&set, bytes))?;
            self.warn([format!("The checkpoint is unverified, as {why}.")])?;
        } else {
            self.deliver_unverified(&self.folder.incoming(), &set.files, why)?;
        }
        Ok(shortfall)
    }

    pub(crate) async fn ask<O: Operation>(
        &self,
        session: &Session,
        operation: &O,
    ) -> Result<O::Reply> {
        let envelope = Envelope::new(operation).waiting(PATIENCE);
        let reply = self.jobs.sessions.agent(&session.id).send(&envelope).await;
        Ok(reply.map_err(CallError::into_cause)?.result)
    }

    pub(crate) fn filter(&self) -> Filter {
        let not_places = self.plan.project.not_results();
        if self.plan.usual_checkpoints {
            return Filter { not_places, ..crate::usual::filter() };
        }
        Filter {
            no_git: true,
            places: self.plan.checkpoints.clone(),
            not_places,
            ..Filter::default()
        }
    }

    pub(crate) fn current_set(&self) -> Result<Option<Set>> {
        self.job()?.checkpoint.map(|it| self.folder.read_set(&it.id)).transpose()
    }

    /// Downloads the checkpoint snapshot and makes it the job's current checkpoint. Downloads
    /// nothing if the current checkpoint already has the same files.
    async fn fetch(&self, session: &Session, frozen: &Frozen) -> Result<()> {
        let (Some(id), good) = (&frozen.id, self.current_set()?) else { return Ok(()) };
        let described = |set: Set| Set {
            links: frozen.links.clone(),
            aliases: frozen.aliases.clone(),
            times: frozen.times.clone(),
            attributes: frozen.attributes.clone().unwrap_or_default(),
            ..set
        };
        if let Some(good) = good.filter(|good| good.id() == *id) {
            let new = described(good.clone());
            if (&new.links, &new.aliases) != (&good.links, &good.aliases) {
                // Only the symbolic links changed, but `output_dir` must still be updated.
                self.folder.write_delivered(&Delivered { id: None, ..self.folder.delivered() })?;
            }
            return if new == good { Ok(()) } else { self.folder.write_set(&new) };
        }
        let saved_at = Duration::try_from_secs_f64(frozen.age)
            .ok()
            .and_then(|age| time::now().checked_sub(age).ok());
        let Pulled { set, bytes, shortfall } = self
            .pull_set(session, &format!("{}/frozen", self.plan.beside(OURS)), Filter::default())
            .await?;
        if set.id() != *id {
            let message = "the files changed on their way home, as the runtime's disk has no \
                room to spare for a still copy";
            let is_lasting = |it: &Error| it.detail("reason") != Some(&json!(Reason::Changing));
            return Err(shortfall
                .filter(is_lasting)
                .unwrap_or(Error::new(Code::TransferIncomplete, message)));
        }
        let (newest, is_guess) = (frozen.newest.clone(), frozen.is_guess);
        let checkpoint = Checkpoint { newest, saved_at, is_guess, ..checkpoint_of(&set, bytes) };
        self.adopt(&described(set), checkpoint)?;
        // Let the runtime delete its snapshot. If this message is lost, the next snapshot request
        // carries the same id.
        let free = FreeCheckpointCopies { ours: self.plan.beside(OURS), home: id.clone() };
        let _ = self.ask(session, &free).await;
        Ok(())
    }

    /// Returns the download folder for checkpoints, seeded with the current checkpoint's files so
    /// that only differences need to be transferred.
    fn incoming(&self) -> Result<PathBuf> {
        let incoming = self.folder.incoming();
        self.lend_checkpoint(&incoming)?;
        Ok(incoming)
    }

    pub(crate) fn lend_checkpoint(&self, to: &Path) -> Result<()> {
        let Some(good) = self.current_set()? else { return Ok(()) };
        block_in_place(|| local::lend(&self.folder.set(&good.id()), &good.files, to))
    }

    /// Makes the `incoming` folder an exact copy of the selected runtime files. Only what differs
    /// from the current checkpoint is transferred.
    async fn pull_set(&self, session: &Session, remote: &str, filter: Filter) -> Result<Pulled> {
        let incoming = self.incoming()?;
        let pull = || self.copy(session, Direction::Pull, &incoming, remote, filter.clone());
        let mut report = pull().await?;
        // An older checkpoint may have a folder where this one has a file. Start again from empty.
        if report.left.iter().any(|(_, why)| why.is_conflict()) {
            files::remove(&incoming)?;
            report = pull().await?;
        }
        let files = report.digests();
        if !files.is_empty() {
            block_in_place(|| local::keep_only(&incoming, &files))?;
        }
        let set = Set { files, places: self.plan.checkpoints.clone(), ..Set::default() };
        Ok(Pulled { set, bytes: report.total_bytes, shortfall: report.shortfall() })
    }

    /// Makes the files in `incoming` the job's current checkpoint, and keeps the previous save as a
    /// fallback.
    fn adopt(&self, set: &Set, checkpoint: Checkpoint) -> Result<()> {
        let (incoming, place) = (self.folder.incoming(), self.folder.set(&checkpoint.id));
        // If the program has only deleted old saves, this is no new save, so the fallback stays.
        let is_new_save = self.current_set()?.is_none_or(|good| set.adds_to(&good.files));
        self.folder.write_set(set)?;
        files::remove(&place)?;
        files::rename(&incoming, &place).map_err(|cause| Error::io("move", &incoming, cause))?;
        self.jobs.change_job(&self.id, |job| {
            let replaced = job.checkpoint.replace(checkpoint);
            if is_new_save {
                job.previous_checkpoint = replaced;
            }
        })?;
        let job = self.job()?;
        block_in_place(|| self.folder.drop_other_sets(&[&job.checkpoint, &job.previous_checkpoint]))
    }

    pub(crate) fn deliver_new_checkpoint(&self) -> Result<()> {
        if self.has_new_checkpoint()? { self.deliver_checkpoint() } else { Ok(()) }
    }

    /// Whether the good set is another than the one in `output_dir`.
    fn has_new_checkpoint(&self) -> Result<bool> {
        let good = self.job()?.checkpoint.map(|checkpoint| checkpoint.id);
        Ok(good != self.folder.delivered().id)
    }

    /// Copies the current checkpoint to `output_dir`, or repairs the copy there.
    pub(crate) fn deliver_checkpoint(&self) -> Result<()> {
        let Some(set) = self.current_set()? else { return Ok(()) };
        let (id, mut all) = (set.id(), set.with_aliases());
        let (mut from, mut unusable) = (self.folder.set(&id), Vec::new());
        if !set.aliases.is_empty() {
            let layout = self.folder.layout();
            unusable = block_in_place(|| local::lay_out(&from, &set.files, &set.aliases, &layout))?;
            all.retain(|path, _| set.files.contains_key(path) || !unusable.contains(path));
            from = layout;
        }
        let delivered = self.deliver_as_ours(&from, &all);
        files::remove(&self.folder.layout())?;
        let ours = vec![delivered?];
        self.folder.write_delivered(&Delivered { id: unusable.is_empty().then_some(id), ours })?;
        match unusable.first() {
            Some(path) => {
                let message = format!("no file on this machine can be named {path:?}");
                Err(Error::new(Code::TransferIncomplete, message))
            }
            None => Ok(()),
        }
    }

    /// Replaces the checkpoint files that this job put in `output_dir` earlier. Returns the files
    /// there that the job now owns.
    fn deliver_as_ours(&self, from: &Path, files: &Digests) -> Result<Digests> {
        let (to, Delivered { mut ours, .. }) = (self.output_dir()?, self.folder.delivered());
        // Do not hard-link: an edit in `output_dir` would then change the stored checkpoint too.
        let delivery = Delivery { may_link: false, ..self.delivery(from, files, &to) };
        let claimed = block_in_place(|| Delivery { ours: &ours, ..delivery.clone() }.claim());
        // Record ownership before copying, as an interruption leaves files of both the old and the
        // new checkpoint.
        ours.retain(|it| *it != claimed);
        ours.push(claimed.clone());
        self.folder.write_delivered(&Delivered { id: None, ours: ours.clone() })?;
        self.deliver(&Delivery { ours: &ours, ..delivery })?;
        Ok(claimed)
    }

    pub(crate) fn output_dir(&self) -> Result<PathBuf> {
        Ok(Path::new(&self.job()?.output_dir).to_owned())
    }
}
