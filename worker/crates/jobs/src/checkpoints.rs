//! Checkpoints come home as whole sets: frozen on the runtime, pulled beside the
//! last good set, checked, and only then made the good one.

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use agent_client::operations::Program;
use agent_client::operations::{
    FreeCheckpointCopies, FreezeCheckpoint, Frozen, Operation, ResetCheckpoint, RestoreCheckpoint,
};
use agent_client::{CallError, Envelope};
use base::{Code, Error, Result, files, time};
use model::Session;
use model::job::{Checkpoint, Job};
use serde_json::json;
use sync::local::{self, Delivery};
use sync::{Digests, Direction, Filter, Reason};
use tokio::task::block_in_place;

use crate::attempt::WORKDIR;
use crate::driver::Driver;
use crate::folder::{Delivered, Set};

/// Our own folder on the runtime, beside the program's.
const OURS: &str = ".colab-mcp-job";
/// How long the runtime waits for files that are being written to come to rest.
const SETTLE_SECONDS: f64 = 5.0;
/// How long to wait for a checkpoint operation. Copying a large set on a slow disk takes minutes.
const PATIENCE: Duration = Duration::from_secs(1800);

/// What to delete on the runtime.
#[derive(Clone, Copy, PartialEq)]
pub enum Reset {
    /// What is in our own folder.
    Ours,
    CheckpointsToo,
}

/// Returns an error that describes the files missing from the frozen set, if any are.
fn shortfall_of(frozen: &Frozen) -> Option<Error> {
    let (path, why) = frozen.left.first()?;
    let others = match frozen.left.len() - 1 {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let message = format!("the checkpoint lacks {path:?} ({why}){others}");
    Some(Error::new(Code::TransferIncomplete, message))
}

/// What has arrived in the incoming folder.
struct Pulled {
    set: Set,
    bytes: u64,
    /// Set if some of the files could not be copied.
    shortfall: Option<Error>,
}

/// The file in which a program may say that it is saving.
pub fn state_file(session: &Session) -> String {
    format!("{}/{OURS}/checkpoint-state", session.root().unwrap_or("/content"))
}

impl Driver {
    /// Returns why the newest files are not in `output_dir`, if they are not.
    pub(crate) async fn take_checkpoint(&self, session: &Session) -> Result<Option<String>> {
        let frozen = self.freeze(session, Program::Running).await?;
        self.fetch(session, &frozen).await?;
        Ok(match self.deliver_new_checkpoint() {
            Ok(()) => shortfall_of(&frozen).map(|it| it.message().to_owned()).or(frozen.unsettled),
            Err(cause) => Some(format!("it is safe, but not in `output_dir`: {}", cause.message())),
        })
    }

    pub(crate) async fn freeze(&self, session: &Session, program: Program) -> Result<Frozen> {
        let only = match &self.plan.checkpoints[..] {
            [] => return Ok(Frozen::default()),
            [place] => Some(place.trim_start_matches("./").to_owned()),
            _ => None,
        };
        let home = self.job()?.checkpoint.map(|checkpoint| checkpoint.id);
        let wait = if program == Program::Running { SETTLE_SECONDS } else { 0.0 };
        let (folder, ours, rules) = (WORKDIR.to_owned(), OURS.to_owned(), self.filter().rules()?);
        let freeze = FreezeCheckpoint { folder, ours, rules, program, wait, only, home };
        let mut frozen = self.ask(session, &freeze).await?;
        // An incomplete set must not replace a good set that has the missing files.
        if let Some(shortfall) = shortfall_of(&frozen)
            && let Some(good) = self.current_set()?
            && frozen.left.iter().any(|(path, _)| good.has_any_at(path))
        {
            (frozen.id, frozen.unsettled) = (None, Some(shortfall.message().to_owned()));
        }
        Ok(frozen)
    }

    pub(crate) async fn reset(&self, session: &Session, reset: Reset) -> Result<()> {
        let clear = reset == Reset::CheckpointsToo && !self.plan.checkpoints.is_empty();
        let rules = clear.then(|| self.filter().rules()).transpose()?;
        let set = if clear { self.current_set()?.unwrap_or_default() } else { Set::default() };
        let (folder, ours) = (WORKDIR.to_owned(), OURS.to_owned());
        let carried = set.carried_links().into_iter().cloned().collect();
        self.ask(session, &ResetCheckpoint { folder, ours, rules, carried }).await.map(drop)
    }

    pub(crate) async fn finish_restoring(&self, session: &Session, set: &Set) -> Result<()> {
        let restore = RestoreCheckpoint {
            folder: WORKDIR.to_owned(),
            links: set.links.clone(),
            times: set.times.clone(),
            carried: set.carried_links().into_iter().cloned().collect(),
        };
        self.ask(session, &restore).await.map(drop)
    }

    /// Saves any checkpoint that the previous attempt wrote after we last checked, before the new
    /// attempt deletes it.
    pub(crate) async fn recover_last_checkpoint(&self, session: &Session) -> Result<()> {
        self.take_last_checkpoint(session, Program::Broken, false).await?;
        let note =
            |job: &mut Job| job.attempts.last_mut().into_iter().for_each(|it| it.salvaged = true);
        self.jobs.change_job(&self.id, note).map(drop)
    }

    /// Takes the final checkpoint of a program that has ended. Files that may be half written never
    /// replace a good set. With `may_adopt`, they become the checkpoint if there is no good set.
    pub(crate) async fn take_last_checkpoint(
        &self,
        session: &Session,
        program: Program,
        may_adopt: bool,
    ) -> Result<()> {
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
        if let Some(why) = unsettled {
            let unpulled = self.take_unfrozen(session, &frozen, &why, may_adopt).await?;
            shortfall = shortfall.or(unpulled);
        }
        // An incomplete checkpoint is an error only at the job's end, not between attempts.
        shortfall.filter(|_| may_adopt).map_or(Ok(()), Err)
    }

    /// Pulls the checkpoint files from the program's folder instead of from a frozen copy. The
    /// inner error is set if some could not be copied.
    async fn take_unfrozen(
        &self,
        session: &Session,
        frozen: &Frozen,
        why: &str,
        may_adopt: bool,
    ) -> Result<Option<Error>> {
        let not_places = frozen.into_mounts.iter().map(|link| Filter::literal(link)).collect();
        let Pulled { set, bytes, shortfall } =
            match self.pull_set(session, WORKDIR, Filter { not_places, ..self.filter() }).await {
                Err(error) if error.code() == Code::EmptySelection => return Ok(None),
                pulled => pulled?,
            };
        let good = self.current_set()?.map(|good| good.with_aliases());
        let has_news = |good: &Digests| set.files.iter().any(|(at, it)| good.get(at) != Some(it));
        if set.files.is_empty() || good.as_ref().is_some_and(|good| !has_news(good)) {
            return Ok(shortfall);
        }
        if frozen.is_whole && (shortfall.is_none() || good.is_none()) {
            self.adopt(&set, bytes)?;
        } else if good.is_none() && may_adopt {
            self.adopt(&set, bytes)?;
            self.warn([format!("The checkpoint is unverified, as {why}.")])?;
        } else {
            let aside = self.output_dir()?.join("unverified");
            self.deliver(&self.delivery(&self.folder.incoming(), &set.files, &aside))?;
            let aside = aside.display();
            self.warn([format!("Files newer than the checkpoint are in {aside}, as {why}.")])?;
        }
        Ok(shortfall)
    }

    async fn ask<O: Operation>(&self, session: &Session, operation: &O) -> Result<O::Reply> {
        let envelope = Envelope::new(operation).waiting(PATIENCE);
        let reply = self.jobs.sessions.agent(&session.id).send(&envelope).await;
        Ok(reply.map_err(CallError::into_cause)?.result)
    }

    fn filter(&self) -> Filter {
        Filter { no_git: true, places: self.plan.checkpoints.clone(), ..Filter::default() }
    }

    pub(crate) fn current_set(&self) -> Result<Option<Set>> {
        self.job()?.checkpoint.map(|it| self.folder.read_set(&it.id)).transpose()
    }

    /// Makes the frozen set the good one, unless it is already.
    async fn fetch(&self, session: &Session, frozen: &Frozen) -> Result<()> {
        let (Some(id), good) = (&frozen.id, self.current_set()?) else { return Ok(()) };
        let (links, aliases) = (frozen.links.clone(), frozen.aliases.clone());
        let has_new_links = |good: &Set| good.links != links || good.aliases != aliases;
        if let Some(good) = good.filter(|good| good.id() == *id) {
            if has_new_links(&good) {
                // The files are unchanged but their links are not, so the set must be delivered
                // again.
                self.folder.write_delivered(&Delivered { id: None, ..self.folder.delivered() })?;
                self.folder.write_set(&Set { links, aliases, ..good })?;
            }
            return Ok(());
        }
        let Pulled { set, bytes, shortfall } =
            self.pull_set(session, &format!("/content/{OURS}/frozen"), Filter::default()).await?;
        if set.id() != *id {
            let message = "the files changed on their way home, as the runtime's disk has no \
                room to spare for a still copy";
            let is_lasting = |it: &Error| it.detail("reason") != Some(&json!(Reason::Changing));
            return Err(shortfall
                .filter(is_lasting)
                .unwrap_or(Error::new(Code::TransferIncomplete, message)));
        }
        self.adopt(&Set { links, aliases, times: frozen.times.clone(), ..set }, bytes)?;
        // Let the runtime delete its copy. If this message is lost, the next freeze tells it.
        let free = FreeCheckpointCopies { ours: OURS.to_owned(), home: id.clone() };
        let _ = self.ask(session, &free).await;
        Ok(())
    }

    /// Fills the incoming folder with exactly what the runtime has. Only what differs
    /// from the good set moves.
    async fn pull_set(&self, session: &Session, remote: &str, filter: Filter) -> Result<Pulled> {
        let incoming = self.folder.incoming();
        if let Some(good) = self.current_set()? {
            block_in_place(|| local::lend(&self.folder.set(&good.id()), &good.files, &incoming))?;
        }
        let pull = || self.copy(session, Direction::Pull, &incoming, remote, filter.clone());
        let mut report = pull().await?;
        // A folder of an older set may stand where this one has a file.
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

    fn adopt(&self, set: &Set, bytes: u64) -> Result<()> {
        let (id, incoming) = (set.id(), self.folder.incoming());
        let place = self.folder.set(&id);
        self.folder.write_set(set)?;
        files::remove(&place)?;
        files::rename(&incoming, &place).map_err(|cause| Error::io("move", &incoming, cause))?;
        let checkpoint =
            Checkpoint { id: id.clone(), files: set.files.len(), bytes, taken_at: time::now() };
        self.jobs.change_job(&self.id, |job| job.checkpoint = Some(checkpoint))?;
        block_in_place(|| self.folder.drop_other_sets(&id))
    }

    pub(crate) fn deliver_new_checkpoint(&self) -> Result<()> {
        let good = self.job()?.checkpoint.map(|checkpoint| checkpoint.id);
        if good == self.folder.delivered().id { Ok(()) } else { self.deliver_checkpoint() }
    }

    /// Copies the good set to `output_dir`, or mends the copy there.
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

    /// Replaces our earlier files in `output_dir`, and returns those that are ours now.
    fn deliver_as_ours(&self, from: &Path, files: &Digests) -> Result<Digests> {
        let (to, Delivered { mut ours, .. }) = (self.output_dir()?, self.folder.delivered());
        // Do not hard-link: an edit in `output_dir` would then change the good set too.
        let delivery = Delivery { may_link: false, ..self.delivery(from, files, &to) };
        let claimed = block_in_place(|| Delivery { ours: &ours, ..delivery.clone() }.claim());
        // Record ownership before copying, as an interruption leaves files of both sets.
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
