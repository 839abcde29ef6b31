//! Downloads a job's results once its program has ended, and copies them to `output_dir`.

use std::path::Path;

use base::roots::Roots;
use base::{Code, Error, Result};
use model::job::Job;
use model::{Cause, Purpose, RunId, Session, Status};
use sync::local::{self, Delivery};
use sync::receipts::Versions;
use sync::unsaved::Places;
use sync::{Digests, Direction, Filter, Reason};
use transfers::rescue::{
    ALL_THAT_FIT, RescuePlan, Wanted, describe, inside, is_about_the_files, summarise,
};

use crate::checkpoints::{Program, Taking, UNVERIFIED};
use crate::driver::Driver;
use crate::{folder, machine};

const MOST_WARNINGS: usize = 10;

/// Which of the remaining unsaved files to download, after the download of `artifacts`.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Nothing,
    /// The artifacts were too large to download together, so save as many as fit.
    Artifacts,
    Everything,
}

impl Driver {
    /// Saves the checkpoint, the artifacts and the log. Succeeds only when all are on this machine.
    pub(crate) async fn save(&self, job: &Job, session: &Session) -> Result<()> {
        let state = self.process(job)?.map(|run| run.state).unwrap_or_default();
        self.end_kernel(session).await?;
        // A notebook has no exit code.
        let exited_cleanly = state.exit_code() == Some(0) || state.status == Status::Succeeded;
        let program = if exited_cleanly { Program::Finished } else { Program::Broken };
        let fetch = async {
            if job.outcome.is_none() {
                // The job restarts after a walltime, so save only the checkpoint. Its other files
                // stay on the persistent disk.
                return self.take_last_checkpoint(session, program, Taking::BetweenAttempts).await;
            }
            if job.results.fetched || self.plan.is_in_place() {
                return Ok(());
            }
            if state.cause() == Some(&Cause::ProcessStateLost) {
                // The program's supervising process (keeper) died, so kill the program to stop it
                // writing.
                self.kill(job).await?;
            }
            // A failed checkpoint must not prevent fetching the artifacts.
            let mut checkpoint = Ok(());
            if self.needs_last_checkpoint(job) {
                checkpoint = self.take_last_checkpoint(session, program, Taking::AtTheEnd).await;
            }
            if self.plan.usual_checkpoints {
                // The job named no checkpoints, so a failure here is no error. The same files are
                // results too, so seed the artifacts folder with them to avoid a second download.
                checkpoint = self.lend_checkpoint(&self.folder.artifacts());
            }
            let were_due = exited_cleanly && state.cause().is_none();
            self.fetch_artifacts(session, were_due, checkpoint.is_ok()).await?;
            checkpoint?;
            self.jobs.change_job(&self.id, |job| job.results.fetched = true).map(drop)
        };
        let log = async {
            match self.watch(job)? {
                Some(mut watch) => watch.catch_up().await,
                None => Ok(()),
            }
        };
        let (fetched, log) = tokio::join!(fetch, log);
        if job.outcome.is_none() {
            return fetched.and(log);
        }
        if job.outcome.as_ref().is_some_and(|it| it.status == Status::Failed) {
            // This only adds a hint, so ignore its errors rather than fail the save.
            let _ = self.explain_failed_program(job, session);
        }
        let notebook = self.save_notebook(job).await;
        let delivered = [
            self.deliver_checkpoint(),
            self.deliver_logs(),
            self.deliver_artifacts(program),
            notebook,
        ];
        let downloads = self.finish_downloads(job).await;
        [fetched, log].into_iter().chain(delivered).try_for_each(|outcome| outcome)?;
        downloads?;
        match self.current_set()? {
            Some(set) if machine::falls_back(&self.job()?) => {
                let (from, aside) =
                    (self.folder.set(&set.id()), self.output_dir()?.join(UNVERIFIED));
                self.deliver(&self.delivery(&from, &set.files, &aside))?;
            }
            None if !self.plan.checkpoints.is_empty() => {
                self.warn(["No file matches `checkpoints`.".to_owned()])?;
            }
            _ => {}
        }
        // Delete the checkpoint snapshots from a persistent disk, unless the job falls back: the
        // next attempt then needs that folder to tell which files were restored.
        if session.traits().keeps_root
            && self.plan.has_checkpoints()
            && !machine::falls_back(&self.job()?)
        {
            let _ = self.clear_ours(session).await;
        }
        Ok(())
    }

    /// Whether to take a final checkpoint. A job needs none if it names no `checkpoints`, and
    /// succeeded before any checkpoint or log was downloaded.
    fn needs_last_checkpoint(&self, job: &Job) -> bool {
        let has_succeeded = job.outcome.as_ref().is_some_and(|it| it.status == Status::Succeeded);
        let has_any = job.checkpoint.is_some() || !self.folder.read_logs().files.is_empty();
        !self.plan.usual_checkpoints || !has_succeeded || has_any
    }

    /// Fetches the artifacts. Each file that arrives is recorded for delivery, even if the rest
    /// fail.
    async fn fetch_artifacts(
        &self,
        session: &Session,
        were_due: bool,
        has_checkpoint: bool,
    ) -> Result<()> {
        self.jobs.change_job(&self.id, |job| job.results.delivered = false)?;
        let (mut fetched, shortfall) = self.pull_named(session).await?;
        self.note_fetched(&fetched)?;

        let rest = if self.plan.artifacts.is_empty() {
            Rest::Everything
        } else if shortfall.as_ref().is_some_and(is_cancel) {
            Rest::Nothing
        } else if shortfall.is_some() && fetched.is_empty() {
            Rest::Artifacts
        } else {
            let unmatched = self.unmatched_artifacts(&fetched)?;
            self.warn(unmatched.iter().filter(|_| were_due).map(|place| {
                format!(
                    "No file matches the artifact `{place}`, so all that the job wrote is saved."
                )
            }))?;
            self.jobs
                .change_job(&self.id, |job| job.results.unmatched_patterns = unmatched.len())?;
            // With no checkpoints, what a failed program got done may be in any of its files.
            let keeps_all = self.plan.foreground.is_some() && !were_due;
            if unmatched.is_empty() && !keeps_all { Rest::Nothing } else { Rest::Everything }
        };
        let outcome = self.fetch_rest(session, rest, has_checkpoint, &mut fetched).await;
        combine(shortfall, outcome)
    }

    /// The `artifacts` patterns that match no file that the program wrote. A file that came with
    /// the source, such as `results/.gitkeep`, does not count as a match.
    fn unmatched_artifacts(&self, fetched: &Versions) -> Result<Vec<&String>> {
        let mut written = self.current_set()?.unwrap_or_default().with_aliases();
        written.extend(self.folder.read_logs().files);
        written.extend(fetched.iter().map(|(path, (_, hash))| (path.clone(), *hash)));
        let (source, state) = (self.folder.source(), self.folder.sync_state());
        let written = tokio::task::block_in_place(|| local::not_in(&source, written, &state));
        let mut unmatched = Vec::new();
        for place in &self.plan.artifacts {
            let matcher = Places::new(std::slice::from_ref(place))?;
            if !written.keys().any(|path| matcher.contains(path)) {
                unmatched.push(place);
            }
        }
        Ok(unmatched)
    }

    /// Downloads the files that match `artifacts`. Returns them, and an error if some were missed.
    async fn pull_named(&self, session: &Session) -> Result<(Versions, Option<Error>)> {
        if self.plan.artifacts.is_empty() {
            return Ok(Default::default());
        }
        // Exclude files that also match `checkpoints`, or an unverified copy could replace a
        // verified one.
        let (places, mut not_places) = (self.plan.artifacts.clone(), self.plan.checkpoints.clone());
        not_places.extend(self.plan.project.not_results());
        not_places.push("*.egg-info".to_owned());
        let fixed = self.plan.foreground.is_some();
        let filter = Filter { fixed, no_git: true, places, not_places, ..Filter::default() };
        let into = self.folder.artifacts();
        let mut pull =
            self.copy_request(session, Direction::Pull, &into, &self.plan.workdir(), filter)?;
        pull.unless = folder::read(&self.folder.sent()).unwrap_or_default();
        let handle = self.jobs.transfers.start_artifacts(&self.id, session, &pull)?;
        self.note_transfer(&handle.run_id)?;
        let report = match self.jobs.transfers.take_result(handle).await {
            Err(error) if matches!(error.code(), Code::EmptySelection | Code::PathNotFound) => {
                return Ok(Default::default());
            }
            Err(error) if is_about_the_files(&error) || is_cancel(&error) => {
                return Ok((Versions::new(), Some(error)));
            }
            pulled => pulled?.report,
        };
        // A pattern that matches at any depth also meets the image's folders, which are no results.
        let without_content =
            report.left.iter().filter(|(_, why)| why.is_harmless() && *why != Reason::ImageFolder);
        self.warn(without_content.map(|(path, why)| {
            format!("The artifact {path:?} was left out: {}.", serde_json::json!(why))
        }))?;
        let files =
            report.files().map(|it| (it.path.clone(), (it.version.size, it.version.digest)));
        Ok((files.collect(), report.shortfall()))
    }

    /// Lists the other files that the program wrote, downloads those that `rest` selects, and
    /// records in the job which ones remain on the runtime. Wanted files that stay on a persistent
    /// disk are no error; the reason why they stay is returned.
    async fn fetch_rest(
        &self,
        session: &Session,
        rest: Rest,
        has_checkpoint: bool,
        fetched: &mut Versions,
    ) -> Result<Option<Error>> {
        let (workdir, within) = (self.plan.workdir(), self.plan.area.as_deref());
        let (top, into) = (workdir.trim_start_matches("/content/"), self.folder.artifacts());
        // The caller's own session, and with it the disk, stays after the job.
        let loses_disk = session.loses_disk() && within.is_none();
        let checkpoints = Places::new(&self.plan.checkpoints)?;
        let set = self.current_set()?.unwrap_or_default();
        let (checkpoint, carried) = (set.with_aliases(), set.carried_files(top));
        let is_checkpoint = |path: &str| match inside(top, path) {
            Some(path) => checkpoints.contains(path) || checkpoint.contains_key(path),
            None => carried.contains(path),
        };
        // Files that `artifacts` names do not count against the size limit for other files.
        let named_bytes: u64 = fetched.values().map(|(size, _)| size).sum();
        let (wanted, most_bytes) = match rest {
            Rest::Nothing => (Wanted::Matching(Vec::new()), 0),
            Rest::Artifacts => (Wanted::Matching(self.plan.artifacts.clone()), ALL_THAT_FIT),
            Rest::Everything if self.plan.foreground.is_some() => (Wanted::All, ALL_THAT_FIT),
            Rest::Everything => (Wanted::All, self.jobs.settings.rescue_bytes + named_bytes),
        };
        let mut plan = RescuePlan::new(into, wanted, Some(most_bytes));
        plan.top = workdir.strip_prefix("/content/").map(str::to_owned);
        plan.within = within.map(str::to_owned);
        // Only the job's own downloads reach `output_dir`. A copy that the session or a caller has
        // put elsewhere does not.
        plan.home = Some(Roots::anywhere().check(self.folder.path())?);
        let from_root = |path: &String| format!("{top}/{path}");
        if self.plan.usual_checkpoints {
            // Files that match the default checkpoint patterns count as ordinary results. Those
            // already in the checkpoint are not transferred again.
            plan.excluded_paths.extend(set.aliases.keys().map(from_root));
        } else {
            // Exclude checkpoint files by glob where possible, to keep the stored plan small.
            plan.excluded_globs.clone_from(&self.plan.checkpoints);
            let unmatched = checkpoint.keys().filter(|path| !checkpoints.contains(path));
            plan.excluded_paths.extend(unmatched.map(from_root).chain(carried.iter().cloned()));
        }
        let transfers = &self.jobs.transfers;
        let survey = transfers.survey_for(session, &plan).await?;
        let purpose = Purpose::JobResults(self.id.clone());
        let rescued =
            transfers.rescue(session, survey, &plan, purpose, |id| self.note_transfer(id)).await?;
        fetched.extend(rescued.saved);
        self.note_fetched(fetched)?;
        let left = summarise(&rescued.remaining, |path| !(has_checkpoint && is_checkpoint(path)));
        let described = left.as_ref().map(describe).unwrap_or_default();
        self.jobs.change_job(&self.id, |job| job.results.left = left)?;
        if let Some(interruption) = rescued.interruption {
            return Err(interruption);
        }

        if rescued.remaining.has_drive && loses_disk {
            self.jobs.transfers.flush_drive(session).await?;
        }
        let Some(cause) = rescued.shortfall.filter(|_| rest != Rest::Nothing) else {
            return Ok(None);
        };
        if loses_disk {
            let message = format!("only the runtime has {described}: {}", cause.message());
            return Err(Error::new(cause.code(), message));
        }
        let (root, why) = (session.root().unwrap_or_default(), cause.message());
        self.warn([format!("Still in {root} on the runtime's disk: {described}, as {why}.")])?;
        Ok(Some(cause))
    }

    fn note_transfer(&self, id: &RunId) -> Result<()> {
        let note = |job: &mut Job| job.results.transfer_run_id = Some(id.clone());
        self.jobs.change_job(&self.id, note).map(drop)
    }

    fn note_fetched(&self, fetched: &Versions) -> Result<()> {
        let set: Digests = fetched.iter().map(|(path, (_, hash))| (path.clone(), *hash)).collect();
        let bytes: u64 = fetched.values().map(|(size, _)| size).sum();
        folder::write(&self.folder.fetched(), &(set, bytes))
    }

    /// Copies the downloaded artifacts to `output_dir`. The downloads are kept until the job ends,
    /// so that a retry need not fetch them again.
    fn deliver_artifacts(&self, program: Program) -> Result<()> {
        if self.plan.is_in_place() {
            return Ok(());
        }
        let from = self.folder.artifacts();
        let (set, bytes): (Digests, u64) = folder::read(&self.folder.fetched())?;
        let mut in_place = set.clone();
        if program == Program::Broken {
            // A file that may be half written must not overwrite the checkpoint's verified copy.
            let good = self.current_set()?.unwrap_or_default().with_aliases();
            let mut newer = set.clone();
            newer.retain(|path, digest| good.get(path).is_some_and(|good| good != digest));
            in_place.retain(|path, _| !newer.contains_key(path));
            self.deliver_unverified(&from, &newer, "the program may have been cut off in a save")?;
        }
        if self.plan.foreground.is_some() {
            tokio::task::block_in_place(|| self.avoid_earlier_results(&set))?;
        }
        if !in_place.is_empty() {
            // Allow overwriting the checkpoint and log files that this job put in `output_dir`.
            let mut ours = self.folder.delivered().ours;
            ours.push(self.folder.read_logs().delivered);
            for files in &mut ours {
                files.retain(|path, _| in_place.contains_key(path));
            }
            let to = self.output_dir()?;
            self.deliver(&Delivery { ours: &ours, ..self.delivery(&from, &in_place, &to) })?;
        }
        self.jobs.change_job(&self.id, |job| {
            (job.results.artifact_files, job.results.artifact_bytes) = (set.len(), bytes);
            job.results.delivered = true;
        })?;
        Ok(())
    }

    pub(crate) fn delivery<'a>(
        &self,
        from: &'a Path,
        set: &'a Digests,
        to: &'a Path,
    ) -> Delivery<'a> {
        let (aside, hashes) =
            (format!(".before-{}", self.id), self.folder.sync_state().join("delivered"));
        Delivery { from, set, to, ours: &[], aside, may_link: true, hashes }
    }

    pub(crate) fn deliver(&self, delivery: &Delivery) -> Result<()> {
        // `output_dir` is allowed, but some paths inside it may not be. A folder in the state
        // directory was our own choice, and needs no check.
        if !delivery.to.starts_with(&self.jobs.settings.state_dir) {
            for path in delivery.set.keys() {
                self.plan.roots.check(&delivery.to.join(path))?;
            }
        }
        self.jobs.transfers.hide_from_git(delivery.to);
        let set_aside = tokio::task::block_in_place(|| delivery.carry_out())?;
        let moved =
            |path: &std::path::PathBuf| format!("What was in the way is now {}.", path.display());
        self.warn(set_aside.iter().map(moved))
    }

    pub(crate) fn warn(&self, warnings: impl IntoIterator<Item = String>) -> Result<()> {
        let mut warnings = warnings.into_iter().peekable();
        if warnings.peek().is_none() {
            return Ok(());
        }
        let add = |job: &mut Job| {
            for warning in warnings {
                let all = &mut job.results.warnings;
                if all.len() < MOST_WARNINGS && !all.contains(&warning) {
                    all.push(warning);
                }
            }
        };
        self.jobs.change_job(&self.id, add).map(drop)
    }
}

fn is_cancel(error: &Error) -> bool {
    error.code() == Code::TransferCancelled
}

/// Combines the shortfall of the `artifacts` with the outcome of fetching the rest. A cancel comes
/// first, as any other error would have the transfer start again within seconds.
fn combine(shortfall: Option<Error>, rest: Result<Option<Error>>) -> Result<()> {
    match (shortfall, rest) {
        (None, rest) => rest.map(drop),
        (Some(_), Err(cause) | Ok(Some(cause))) if is_cancel(&cause) => Err(cause),
        (Some(shortfall), _) => Err(shortfall),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_shortfall_does_not_hide_a_cancel() {
        let full = || Some(Error::new(Code::DiskFull, "full"));
        let cancel = || Error::new(Code::TransferCancelled, "cancelled");
        for (shortfall, rest, expected) in [
            (full(), Err(cancel()), Some(Code::TransferCancelled)),
            (full(), Ok(Some(cancel())), Some(Code::TransferCancelled)),
            (full(), Err(Error::internal("cut")), Some(Code::DiskFull)),
            (None, Ok(Some(cancel())), None),
        ] {
            assert_eq!(combine(shortfall, rest).err().map(|error| error.code()), expected);
        }
    }
}
