//! What comes home once a job's program has ended, and how it reaches `output_dir`.

use std::path::Path;

use base::{Code, Result, files};
use store::Session;
use store::job::Job;
use sync::local::{Delivery, Listing};
use sync::{Direction, Filter};

use super::Driver;
use super::attempt::WORKDIR;
use super::checkpoints::{Program, listing};

const MOST_WARNINGS: usize = 10;

impl Driver {
    /// Succeeds only when all of it is on this machine's disk.
    pub(super) async fn save(&self, job: &Job, session: &Session) -> Result<()> {
        let exited_cleanly = job.verdict.as_ref().is_some_and(|it| it.exit_code == Some(0));
        let checkpoint = async {
            let program = if exited_cleanly { Program::Finished } else { Program::Broken };
            let frozen = self.freeze(session, program).await?;
            self.fetch(session, &frozen).await?;
            match &frozen.unsettled {
                Some(why) => self.fetch_unverified(session, why).await,
                None => Ok(()),
            }
        };
        let log = async {
            match self.watch(job)? {
                Some(mut watch) => watch.catch_up().await,
                None => Ok(()),
            }
        };
        // One that fails must not keep the others from coming.
        let (checkpoint, artifacts, log) =
            tokio::join!(checkpoint, self.pull_artifacts(session), log);
        let delivered = self.deliver_checkpoint(true);
        let artifacts = artifacts.and_then(|it| self.deliver_artifacts(it, exited_cleanly));
        checkpoint.and(delivered).and(artifacts).and(log)?;
        if session.traits().keeps_root && !self.plan.checkpoints.is_empty() {
            let _ = self.reset(session, false, None).await;
        }
        Ok(())
    }

    async fn pull_artifacts(&self, session: &Session) -> Result<(Listing, u64)> {
        if self.plan.artifacts.is_empty() {
            return Ok(Default::default());
        }
        // A file that is both comes as a checkpoint, or it could replace a good one.
        let (places, not_places) = (self.plan.artifacts.clone(), self.plan.checkpoints.clone());
        let filter = Filter { no_git: true, places, not_places, ..Filter::default() };
        match self
            .transfer(session, Direction::Pull, &self.folder.artifacts(), WORKDIR, filter)
            .await
        {
            Err(error) if matches!(error.code(), Code::EmptySelection | Code::PathNotFound) => {
                Ok(Default::default())
            }
            pulled => {
                let report = pulled?;
                let left_out = |(path, why): &(String, _)| {
                    format!("The artifact {path:?} was left out: {}.", serde_json::json!(why))
                };
                self.warn(report.left.iter().map(left_out))?;
                Ok((listing(&report), report.total_bytes))
            }
        }
    }

    fn deliver_artifacts(&self, (set, bytes): (Listing, u64), are_due: bool) -> Result<()> {
        let from = self.folder.artifacts();
        if !set.is_empty() {
            self.deliver(&from, &set, &self.output_dir()?, &[], true)?;
        }
        let checkpoint = self.current_set()?.unwrap_or_default().files;
        for place in self.plan.artifacts.iter().filter(|_| are_due) {
            let filter = Filter { places: vec![place.clone()], ..Filter::default() };
            if !filter.admits_any(set.keys().chain(checkpoint.keys()))? {
                self.warn([format!("No file matches the artifact `{place}`.")])?;
            }
        }
        self.work.change_job(&self.id, |job| {
            (job.results.artifact_files, job.results.artifact_bytes) = (set.len(), bytes);
        })?;
        files::remove(&from)
    }

    pub(super) fn deliver(
        &self,
        from: &Path,
        set: &Listing,
        to: &Path,
        ours: &[Listing],
        may_link: bool,
    ) -> Result<()> {
        let (aside, hashes) =
            (&format!(".before-{}", self.id), self.folder.sync_state().join("delivered"));
        let delivery = Delivery { from, set, to, ours, aside, may_link, hashes };
        let set_aside = tokio::task::block_in_place(|| delivery.carry_out())?;
        let moved =
            |path: &std::path::PathBuf| format!("What was in the way is now {}.", path.display());
        self.warn(set_aside.iter().map(moved))
    }

    pub(super) fn warn(&self, warnings: impl IntoIterator<Item = String>) -> Result<()> {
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
        self.work.change_job(&self.id, add).map(drop)
    }
}
