//! Gives a new attempt its checkpoint, exactly as the program left it.

use agent_client::operations::{ResetCheckpoint, RestoreCheckpoint};
use base::Result;
use model::Session;
use model::job::Job;
use sync::Filter;

use crate::checkpoints::{OURS, Program, Taking};
use crate::driver::Driver;
use crate::folder::Set;
use crate::machine;

const FROM_NOTHING: &str = "A restart began from nothing, as there was no checkpoint to give it.";
const IN_PLACE: &str = "A restart found its checkpoints on the runtime's disk. They are larger than \
    COLAB_MCP_RESCUE_GB, so they were not replaced by a verified set.";

/// What remains to be done for an attempt's checkpoint, once the disk has been cleared.
#[derive(Default)]
pub struct Cleared {
    /// The checkpoint to restore.
    pub set: Option<Set>,
    /// The previous attempt's checkpoints were too large to download, so they were not deleted.
    pub kept_in_place: bool,
}

impl Driver {
    /// Saves and then deletes the checkpoint files that the previous attempt left on a persistent
    /// disk, as they may be half written.
    pub(crate) async fn clear_checkpoints(&self, job: &Job, session: &Session) -> Result<Cleared> {
        let (has_run, lasts) = (machine::is_restart(job), session.traits().keeps_root);
        if let [.., last, this] = &job.attempts[..]
            && last.run_id.is_some()
            && !machine::was_refused_checkpoint(last)
            && !this.salvaged
            && lasts
        {
            self.take_last_checkpoint(session, Program::Broken, Taking::BetweenAttempts).await?;
            self.jobs.change_job(&self.id, |job| {
                if let Some(this) = job.attempts.last_mut() {
                    this.salvaged = true;
                }
            })?;
        }
        let set = self.current_set()?;
        let may_be_mixed = match self.plan.usual_checkpoints {
            true => has_run && lasts,
            false => !self.plan.checkpoints.is_empty() && (job.attempts.len() > 1 || set.is_some()),
        };
        let mut reset = self.reset_of_ours();
        if may_be_mixed {
            (reset.rules, reset.usual) = (Some(self.filter().rules()?), self.usual_names(session)?);
            reset.carried = set.iter().flat_map(Set::carried_links).cloned().collect();
        }
        if self.ask(session, &reset).await?.kept_in_place {
            self.warn([IN_PLACE.to_owned()])?;
            return Ok(Cleared { set: None, kept_in_place: true });
        }
        if has_run && set.is_none() {
            self.warn([FROM_NOTHING.to_owned()])?;
        }
        // Copy an inherited checkpoint to `output_dir` too. A later delivery reports any failure.
        let _ = self.deliver_progress();
        Ok(Cleared { set, kept_in_place: false })
    }

    /// Patterns for the files of the source that this attempt must not be sent.
    pub(crate) fn withheld_from_source(&self, session: &Session, cleared: &Cleared) -> Vec<String> {
        let mut patterns = Vec::new();
        // These files would mix with the checkpoint, or replace it.
        if cleared.set.is_some() {
            patterns.clone_from(&self.plan.checkpoints);
        } else if cleared.kept_in_place {
            patterns = self.filter().places;
        }
        // The source's copy of a log lacks what earlier attempts have appended.
        if self.keeps_logs(session) {
            for path in self.folder.read_logs().files.keys() {
                if self.folder.source().join(path).exists() {
                    patterns.push(Filter::literal(path));
                }
            }
        }
        patterns
    }

    /// Whether earlier attempts' logs are still in the job's folder. On a persistent disk they
    /// survive the clearing of checkpoints, unless explicit `checkpoints` patterns match them.
    fn keeps_logs(&self, session: &Session) -> bool {
        self.plan.usual_checkpoints && session.traits().keeps_root
    }

    /// Empties the runtime folder that holds the job's checkpoint snapshots and state.
    pub(crate) async fn clear_ours(&self, session: &Session) -> Result<()> {
        self.ask(session, &self.reset_of_ours()).await.map(drop)
    }

    /// Uploads a checkpoint and its logs to the runtime. Call it after the source has been sent, as
    /// the source may hold older copies of the same files.
    pub(crate) async fn restore(&self, session: &Session, set: &Set) -> Result<()> {
        let logs = self.folder.read_logs().files;
        if !logs.is_empty() && !self.keeps_logs(session) {
            self.push(session, &self.folder.logs(), Filter::default()).await?;
        }
        self.push(session, &self.folder.set(&set.id()), Filter::default()).await?;
        let restore = RestoreCheckpoint {
            folder: self.plan.workdir(),
            ours: self.plan.beside(OURS),
            links: set.links.clone(),
            times: set.times.clone(),
            attributes: set.attributes.clone(),
            carried: set.carried_links().into_iter().cloned().collect(),
            logs: logs.into_keys().collect(),
        };
        self.ask(session, &restore).await.map(drop)
    }

    fn reset_of_ours(&self) -> ResetCheckpoint {
        let (folder, ours) = (self.plan.workdir(), self.plan.beside(OURS));
        ResetCheckpoint { folder, ours, rules: None, usual: None, carried: Vec::new() }
    }
}
