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

impl Driver {
    /// Saves and then deletes the checkpoint files that the previous attempt left on a persistent
    /// disk, as they may be half written. Returns the checkpoint to restore.
    pub(crate) async fn clear_checkpoints(
        &self,
        job: &Job,
        session: &Session,
    ) -> Result<Option<Set>> {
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
            return Ok(None);
        }
        if has_run && set.is_none() {
            self.warn([FROM_NOTHING.to_owned()])?;
        }
        // Copy an inherited checkpoint to `output_dir` too. A later delivery reports any failure.
        let _ = self.deliver_progress();
        Ok(set)
    }

    /// Empties the runtime folder that holds the job's checkpoint snapshots and state.
    pub(crate) async fn clear_ours(&self, session: &Session) -> Result<()> {
        self.ask(session, &self.reset_of_ours()).await.map(drop)
    }

    /// Uploads a checkpoint and its logs to the runtime. Call it after the source has been sent, as
    /// the source may hold older copies of the same files.
    pub(crate) async fn restore(&self, session: &Session, set: &Set) -> Result<()> {
        let logs = self.folder.read_logs().files;
        // On a persistent disk, logs survive the clearing of checkpoints, unless explicit
        // `checkpoints` patterns match them.
        let has_logs = self.plan.usual_checkpoints && session.traits().keeps_root;
        if !logs.is_empty() && !has_logs {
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
