//! A job's `data`: local folders that are uploaded in place and cached on the runtime's disk.
//!
//! Each is uploaded to the disk's *store*, a cache that outlasts the job, and hard-linked into the
//! job's folder. The agent's `files/data.py` checks the cached copy before every use.

use std::path::{Component, Path, PathBuf};

use agent_client::operations::LinkData;
use base::lock::FileLock;
use base::roots::Roots;
use base::{Code, Error, Result};
use model::Session;
use model::job::{DataFolder, Job};
use sync::{Digest, Direction, Filter, Meter, Mode, Reason, Request, local};
use tokio::task::block_in_place;
use transfers::rescue::is_about_the_files;

use crate::driver::Driver;
use crate::environment::{StepError, StepResult};
use crate::intake::left_out_warnings;
use crate::project::plain_name;

/// The path prefix that the agent maps to the data cache on the runtime's disk.
const STORE: &str = "/store";

/// How far to send a job's `data`.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Store,
    /// Into the store, unless it is there already, and from there into the job's folder.
    JobFolder,
}

/// Validates the folders in a job's `data`, and works out each one's path on the runtime.
pub fn resolve(given: &[PathBuf], source: Option<&Path>, roots: &Roots) -> Result<Vec<DataFolder>> {
    let mut folders: Vec<DataFolder> = Vec::new();
    for given in given {
        let (local, path) = locate(given, source, roots)?;
        let refuse = |code, why: &str| {
            let message = format!("`data` names {}, which {why}", given.display());
            Err(Error::new(code, message).with("argument", "data"))
        };
        if !local.is_dir() {
            return refuse(Code::PathNotFound, "is not a folder");
        }
        if path.is_empty() || source.is_some_and(|source| source.starts_with(&local)) {
            return refuse(Code::InvalidArgument, "holds all of `source`");
        }
        let overlaps = |other: &&DataFolder| {
            Path::new(&path).starts_with(&other.path) || Path::new(&other.path).starts_with(&path)
        };
        if let Some(other) = folders.iter().find(overlaps) {
            return refuse(Code::InvalidArgument, &format!("overlaps {}", other.local.display()));
        }
        let in_the_way = source.and_then(|source| roots.check(&source.join(&path)).ok());
        if in_the_way.is_some_and(|other| other.exists() && other != local) {
            return refuse(Code::InvalidArgument, &format!("would hide `{path}` of `source`"));
        }
        filter().check_source(&local)?;
        folders.push(DataFolder { path, local });
    }
    Ok(folders)
}

/// Finds a file or folder that a job is given beside its source. Returns its real path, and its
/// path from the job's folder. A relative path is tried from the source first, as the program would.
pub fn locate(given: &Path, source: Option<&Path>, roots: &Roots) -> Result<(PathBuf, String)> {
    let from_source = source.map(|source| source.join(given)).filter(|path| path.exists());
    let whole = from_source.unwrap_or_else(|| base::files::absolute(given));
    let local = roots.check(&whole)?;
    // The path may be a symbolic link to another disk. Use the link's name, not its target's.
    let named = match (whole.parent(), whole.file_name()) {
        (Some(parent), Some(name)) => Roots::anywhere().check(parent)?.join(name),
        _ => local.clone(),
    };
    let names: Vec<Component> = given.components().filter(|it| *it != Component::CurDir).collect();
    let is_plain = |names: &[Component]| names.iter().all(|it| matches!(it, Component::Normal(_)));
    let path: PathBuf = match (source.and_then(|it| named.strip_prefix(it).ok()), &names[..]) {
        (Some(inside), _) => inside.to_owned(),
        // Allow one leading `..`, as the runtime has only one folder level above the job's folder.
        (None, [Component::ParentDir, rest @ ..] | rest) if !rest.is_empty() && is_plain(rest) => {
            names.iter().collect()
        }
        (None, _) => named.file_name().unwrap_or_default().into(),
    };
    Ok((local, path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")))
}

/// The name under which a data folder is cached on a runtime's disk.
pub fn stored_name(data: &DataFolder) -> String {
    let hash = Digest::of(data.local.to_string_lossy().as_bytes()).to_string();
    format!("{}-{}", plain_name(&data.local), &hash[..16])
}

/// Refuses a data folder that is empty or too large. Blocks while it lists the folder.
pub fn check(data: &DataFolder, roots: &Roots) -> Result<()> {
    local::version(&data.local, &filter(), roots).map(drop)
}

/// An id for the data cache on the session's disk. Sessions that share a disk get the same id.
fn disk(session: &Session) -> String {
    match session.loses_disk() {
        true => session.id.to_string(),
        false => format!("{}:{STORE}", session.account.id),
    }
}

fn filter() -> Filter {
    Filter { gitignore: false, ..Filter::outgoing() }
}

impl Driver {
    pub(crate) async fn send_data(
        &self,
        job: &Job,
        session: &Session,
        to: Destination,
    ) -> StepResult {
        for data in &job.data {
            // Jobs that share a data folder take turns, so that only the first uploads it.
            let turn = Digest::of(format!("{}\0{}", disk(session), stored_name(data))).to_string();
            let turn =
                FileLock::exclusive(&self.jobs.settings.lock_of(&turn[..16], "data")).await?;
            let sent = self.send_folder(job, session, data, to).await;
            turn.remove();
            match sent {
                Err(error)
                    if error.code() == Code::EmptySelection || is_about_the_files(&error) =>
                {
                    let message = format!("`{}` cannot be sent: {}", data.path, error.message());
                    return Err(StepError::failed(message, None));
                }
                sent => sent?,
            }
        }
        Ok(())
    }

    async fn send_folder(
        &self,
        job: &Job,
        session: &Session,
        data: &DataFolder,
        to: Destination,
    ) -> Result<()> {
        let (name, roots) = (stored_name(data), self.plan.roots.clone());
        let mut filter = filter();
        for ours in [Path::new(&job.output_dir), &self.jobs.settings.save_dir] {
            filter = filter.around(&data.local, &Roots::anywhere().check(ours)?);
        }
        let (version, listing) = block_in_place(|| local::version(&data.local, &filter, &roots))?;
        let stored = format!("{STORE}/data/{name}");
        let folder = format!("{}/{}", self.plan.workdir(), data.path);
        let link = |files| LinkData {
            stored: stored.clone(),
            folder: (to == Destination::JobFolder).then(|| folder.clone()),
            version: version.to_string(),
            files,
        };
        let what = format!("`{}`", data.path);
        if self.ask(session, &link(None)).await?.linked {
            return self.warn(left_out_warnings(&what, &listing.skipped, &listing.left));
        }
        let kind = (Direction::Push, Mode::Sync);
        let whole = self.jobs.transfers.transfer_request(session, kind, &data.local, "", roots)?;
        let (remote, disk) = (stored.clone(), disk(session));
        let request = Request { remote, disk, filter, overwrite: true, delete: true, ..whole };
        let report =
            self.jobs.transfers.transfer(session, &request, &Meter::default()).await?.report;
        if let Some((path, _)) = report.left.iter().find(|(_, why)| *why == Reason::Unreadable) {
            return Err(Error::new(Code::LocalIo, format!("{path:?} cannot be read")));
        }
        report.failure().map_or(Ok(()), Err)?;
        self.warn(left_out_warnings(&what, &report.skipped, &report.left))?;
        let files = report.files().filter(|file| !file.path.ends_with('/')).count();
        if self.ask(session, &link(Some(files))).await?.linked {
            return Ok(());
        }
        let message = format!("the runtime's copy of {what} had other files too, and is sent anew");
        Err(Error::new(Code::TransferIncomplete, message))
    }
}
