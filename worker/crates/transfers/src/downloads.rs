//! The exports that a cell asks for with Colab's `files.download()`. As in a
//! browser, each goes to one folder, and gets a number if its name is taken.

use std::path::Path;
use std::sync::Arc;

use agent_client::operations::DiscardStages;
use base::lock::FileLock;
use base::roots::Roots;
use base::{Code, Error, Result};
use model::{Download, ExportStatus, Run, RunId, Session};
use store::Durability;
use sync::{Direction, Meter, Mode};

use crate::{Transferred, Transfers, record, remote_path};

const MOST_NUMBERS: usize = 1000;

impl Transfers {
    /// Tries each of the run's pending downloads now. Dropping the future ends only the wait.
    pub async fn try_downloads(self: &Arc<Self>, run: &Run) -> Result<()> {
        self.migrate_legacy_exports()?;
        let mut tries = Vec::new();
        for export in self.runs.exports_of(run)? {
            if !export.is_complete()
                && export.as_export().is_some_and(|it| it.export.download().is_some())
            {
                let transfers = self.clone();
                // Deliberately detached: it ends by itself, and must outlast the caller.
                tries.push(tokio::spawn(async move { transfers.try_now(&export.id).await }));
            }
        }
        for finished in tries {
            finished.await.map_err(Error::internal)??;
        }
        Ok(())
    }

    /// Tries once to fetch the file of a `files.download()` call, under the first free local name.
    pub(crate) async fn download(
        &self,
        session: &Session,
        id: &RunId,
        download: &Download,
        meter: &Meter,
    ) -> Result<Transferred> {
        // Download one at a time, or two files with the same name could both find that name free.
        let _turn = FileLock::exclusive(&self.settings.lock_of(&session.id, "downloads")).await?;
        let name = &download.name;
        if Path::new(name).file_name().is_none_or(|it| it != name.as_str())
            || !sync::fits_here(name)
        {
            return Err(Error::invalid(format!("no file on this machine can be named `{name}`")));
        }
        let folder =
            self.usable_save_dir(session.save_dir.as_ref().unwrap_or(&self.settings.save_dir));
        let roots = Roots::new(std::slice::from_ref(&folder), &[], None, None);
        let source = download.copy.as_ref().unwrap_or(&download.path);
        for number in 0..MOST_NUMBERS {
            let local = folder.join(numbered(name, number));
            if local.is_symlink() {
                continue;
            }
            let kind = (Direction::Pull, Mode::Export);
            let request = self.transfer_request(session, kind, &local, source, roots.clone())?;
            match self.transfer(session, &request, meter).await {
                Err(error) if error.code() == Code::DestinationExists => {}
                Err(error) => return Err(error),
                Ok(transferred) => {
                    let place = request.local.to_string_lossy().into_owned();
                    self.store.write(Durability::Lazy, |tables| {
                        record::change(tables, id, |transfer| transfer.local_path = place)
                    })?;
                    return Ok(transferred);
                }
            }
        }
        let message = format!("{} has {MOST_NUMBERS} other files named `{name}`", folder.display());
        Err(Error::new(Code::DestinationExists, message))
    }

    /// If `run` is a finished `files.download()`, deletes its temporary copy on the runtime.
    /// Failures are harmless, and are ignored.
    pub(crate) async fn finish_download(&self, run: &Run) {
        let Some(done) = run.as_export().filter(|it| it.status == ExportStatus::Exported) else {
            return;
        };
        let Some(Download { path, copy: Some(copy), .. }) = done.export.download() else { return };
        let Ok(session) = &self.sessions.get(&done.transfer.session_id) else { return };
        if let Ok(copy) = remote_path(None, copy)
            && sync::is_stage(Path::new(&copy))
        {
            let discard = DiscardStages { paths: vec![copy] };
            let _ = self.sessions.agent(&session.id).call(&discard).await;
        }
        // Pull the original file too. If it is unchanged this copies nothing, but records it as
        // saved, so that stopping the session does not download it again.
        let (kind, local) = ((Direction::Pull, Mode::Export), Path::new(&done.transfer.local_path));
        if let Ok(request) = self.transfer_request(session, kind, local, path, Roots::anywhere()) {
            let _ = self.transfer(session, &request, &Meter::default()).await;
        }
    }
}

/// Whether the error is permanent, so that a retry cannot help.
pub(crate) fn is_final(error: &Error) -> bool {
    matches!(
        error.code(),
        Code::InvalidArgument
            | Code::PathNotFound
            | Code::PathOutsideRoot
            | Code::EmptySelection
            | Code::TransferLimit
            | Code::DestinationExists
    )
}

/// Adds a number to a file name: `model.tar.gz` for 0, then `model (1).tar.gz`, and so on.
fn numbered(name: &str, number: usize) -> String {
    if number == 0 {
        return name.to_owned();
    }
    let dot = name.match_indices('.').map(|(at, _)| at).find(|at| *at > 0);
    let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
    format!("{stem} ({number}){extension}")
}
