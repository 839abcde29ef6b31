//! Checkpoints come home as whole sets: frozen on the runtime, pulled beside the
//! last good set, checked, and only then made the good one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base::{Code, Error, Result, files, time};
use runtime::{CallError, Operation};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use store::Session;
use store::job::Checkpoint;
use sync::local::{self, Listing};
use sync::{Direction, Filter, Report};
use tokio::task::block_in_place;

use super::Driver;
use super::attempt::WORKDIR;
use super::folder::Set;

/// Our own folder on the runtime, beside the program's.
const OURS: &str = ".colab-mcp-job";
/// How long the runtime waits for files that are being written to come to rest.
const SETTLE_SECONDS: f64 = 5.0;
/// Copying a large set on a slow disk takes minutes.
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Running,
    Finished,
    /// It ended in any way but a clean exit, and so perhaps in mid-write.
    Broken,
}

/// The newest whole set that the runtime has a copy of.
#[derive(Default, Deserialize)]
pub struct Frozen {
    id: Option<String>,
    links: BTreeMap<String, String>,
    /// Why that is not the very newest.
    pub unsettled: Option<String>,
}

/// The file in which a program may say that it is saving.
pub fn state_file(session: &Session) -> String {
    format!("{}/{OURS}/checkpoint-state", session.root.as_deref().unwrap_or("/content"))
}

pub fn listing(report: &Report) -> Listing {
    let files = report.moved.iter().map(|moved| &moved.file).chain(&report.same);
    files.map(|file| (file.path.clone(), file.version.digest)).collect()
}

impl Driver {
    pub(super) async fn take_checkpoint(&self, session: &Session) -> Result<()> {
        let frozen = self.freeze(session, Program::Running).await?;
        self.fetch(session, &frozen).await?;
        self.deliver_checkpoint(false).map_err(|cause| {
            Error::new(
                Code::CheckpointMissing,
                format!("it is safe, but not in `output_dir`: {}", cause.message()),
            )
        })?;
        frozen.unsettled.map_or(Ok(()), |why| Err(Error::new(Code::CheckpointMissing, why)))
    }

    pub(super) async fn freeze(&self, session: &Session, program: Program) -> Result<Frozen> {
        let only = match &self.plan.checkpoints[..] {
            [] => return Ok(Frozen::default()),
            [place] => Some(place.trim_start_matches("./")),
            _ => None,
        };
        let wait = if program == Program::Running { SETTLE_SECONDS } else { 0.0 };
        let arguments = json!({"rules": self.filter().rules()?, "program": program, "wait": wait, "only": only});
        self.ask(session, "sync_freeze", arguments).await
    }

    /// Empties our folder on the runtime. `clear` also deletes the checkpoints there.
    pub(super) async fn reset(
        &self,
        session: &Session,
        clear: bool,
        restored: Option<&Set>,
    ) -> Result<()> {
        let clear = clear && !self.plan.checkpoints.is_empty();
        let rules = clear.then(|| self.filter().rules()).transpose()?;
        let links = restored.map(|set| set.links.clone()).unwrap_or_default();
        self.ask::<Value>(session, "sync_reset", json!({"rules": rules, "links": links}))
            .await
            .map(drop)
    }

    async fn ask<T: serde::de::DeserializeOwned>(
        &self,
        session: &Session,
        operation: &'static str,
        mut arguments: Value,
    ) -> Result<T> {
        (arguments["folder"], arguments["ours"]) = (WORKDIR.into(), OURS.into());
        let operation = Operation::new(operation, arguments).waiting(PATIENCE);
        let reply = self.work.sessions.agent(&session.id).call(&operation).await;
        reply.map_err(CallError::into_cause)?.result()
    }

    fn filter(&self) -> Filter {
        Filter { no_git: true, places: self.plan.checkpoints.clone(), ..Filter::default() }
    }

    pub(super) fn current_set(&self) -> Result<Option<Set>> {
        self.job()?.checkpoint.map(|it| self.folder.read_set(&it.id)).transpose()
    }

    /// Makes the frozen set the good one, unless it is already.
    pub(super) async fn fetch(&self, session: &Session, frozen: &Frozen) -> Result<()> {
        let (Some(id), good) = (&frozen.id, self.current_set()?) else { return Ok(()) };
        let links = frozen.links.clone();
        if let Some(good) = good.filter(|good| good.id() == *id) {
            return match good.links == links {
                true => Ok(()),
                false => self.folder.write_set(&Set { links, ..good }),
            };
        }
        let (set, bytes) =
            self.pull_set(session, &format!("/content/{OURS}/frozen"), Filter::default()).await?;
        if set.id() != *id {
            let message = "the files that arrived are not the set that the runtime had frozen";
            return Err(Error::new(Code::TransferIncomplete, message));
        }
        self.adopt(&Set { links, ..set }, bytes)
    }

    /// For a program that broke off: its files as they lie, which may be half written.
    /// They never replace a good set.
    pub(super) async fn fetch_unverified(&self, session: &Session, why: &str) -> Result<()> {
        let (set, bytes) = self.pull_set(session, WORKDIR, self.filter()).await?;
        let warning = match self.current_set()? {
            Some(good) if good.files == set.files => return Ok(()),
            Some(_) => {
                let aside = self.output_dir()?.join("unverified");
                self.deliver(&self.folder.incoming(), &set.files, &aside, &[], true)?;
                format!("Files newer than the checkpoint are in {}, as {why}.", aside.display())
            }
            None => {
                self.adopt(&set, bytes)?;
                format!("The checkpoint is unverified, as {why}.")
            }
        };
        self.warn([warning])
    }

    /// Fills the incoming folder with exactly what the runtime has. Only what differs
    /// from the good set moves.
    async fn pull_set(
        &self,
        session: &Session,
        remote: &str,
        filter: Filter,
    ) -> Result<(Set, u64)> {
        let incoming = self.folder.incoming();
        if let Some(good) = self.current_set()? {
            block_in_place(|| local::lend(&self.folder.set(&good.id()), &good.files, &incoming))?;
        }
        let pull = || self.transfer(session, Direction::Pull, &incoming, remote, filter.clone());
        let report = match pull().await {
            // A folder of an older set may stand where this one has a file.
            Err(error) if error.code() == Code::TransferIncomplete => {
                files::remove(&incoming)?;
                pull().await?
            }
            pulled => pulled?,
        };
        let files = listing(&report);
        block_in_place(|| local::keep_only(&incoming, &files))?;
        Ok((
            Set { files, places: self.plan.checkpoints.clone(), ..Set::default() },
            report.total_bytes,
        ))
    }

    fn adopt(&self, set: &Set, bytes: u64) -> Result<()> {
        let (id, incoming) = (set.id(), self.folder.incoming());
        let place = self.folder.set(&id);
        self.folder.write_set(set)?;
        files::remove(&place)?;
        std::fs::rename(&incoming, &place).map_err(|cause| Error::io("move", &incoming, cause))?;
        let checkpoint =
            Checkpoint { id: id.clone(), files: set.files.len(), bytes, taken_at: time::now() };
        self.work.change_job(&self.id, |job| job.checkpoint = Some(checkpoint))?;
        block_in_place(|| self.folder.drop_other_sets(&id))
    }

    /// Copies the good set to `output_dir`. `again` also looks at one that was copied before.
    pub(super) fn deliver_checkpoint(&self, again: bool) -> Result<()> {
        let Some(set) = self.current_set()? else { return Ok(()) };
        let mut ours = self.folder.delivered();
        if !again && matches!(&ours[..], [only] if *only == set.files) {
            return Ok(());
        }
        // A cut leaves files of both sets, and an empty entry says that it is unfinished.
        ours.retain(|it| *it != set.files && !it.is_empty());
        ours.extend([set.files.clone(), Listing::new()]);
        self.folder.write_delivered(&ours)?;
        let from = self.folder.set(&set.id());
        self.deliver(&from, &set.files, &self.output_dir()?, &ours, false)?;
        self.folder.write_delivered(&[set.files])
    }

    pub(super) fn output_dir(&self) -> Result<PathBuf> {
        Ok(Path::new(&self.job()?.output_dir).to_owned())
    }
}
