//! The log files that a program writes beside its checkpoints. They come home as they grow, with
//! only their new blocks moving, and go back with a checkpoint so that a restart appends to them.

use base::{Code, Result};
use model::Session;
use serde::{Deserialize, Serialize};
use sync::Digests;
use sync::local::{self, Delivery};
use tokio::task::block_in_place;

use crate::driver::Driver;

/// The most that is kept up to date while the program runs, as each look reads a changed log whole.
const MOST_BYTES: u64 = 1_000_000_000;

/// A log's path, size and modification time on the runtime.
type Listed = (String, u64, i64);

#[derive(Default, Serialize, Deserialize)]
pub struct Logs {
    /// What the runtime listed when all of them were last copied.
    listed: Vec<Listed>,
    /// The copies in the job's own folder.
    pub files: Digests,
    /// What has been put in `output_dir`, and may therefore be replaced.
    pub delivered: Digests,
}

impl Logs {
    pub fn undelivered(&self) -> Digests {
        let mut files = self.files.clone();
        files.retain(|path, digest| self.delivered.get(path) != Some(digest));
        files
    }
}

impl Driver {
    /// Copies the logs that have changed. With `needs_all`, any that is left behind is an error.
    pub(crate) async fn fetch_logs(
        &self,
        session: &Session,
        listed: &[Listed],
        needs_all: bool,
    ) -> Result<()> {
        let mut room = MOST_BYTES.min(self.jobs.settings.rescue_bytes);
        let mut wanted = Vec::new();
        for log @ (_, size, _) in listed {
            if needs_all || *size <= room {
                room = room.saturating_sub(*size);
                wanted.push(log.clone());
            }
        }
        let mut logs = self.folder.read_logs();
        if wanted.is_empty() || wanted == logs.listed {
            return Ok(());
        }
        let paths: Vec<String> = wanted.iter().map(|(path, ..)| path.clone()).collect();
        let report = match self.pull_paths(session, &self.folder.logs(), paths.clone()).await {
            Err(error) if error.code() == Code::EmptySelection => return Ok(()),
            pulled => pulled?,
        };
        // A log that was too busy to be read keeps its earlier copy.
        logs.files.retain(|path, _| paths.binary_search(path).is_ok());
        logs.files.extend(report.digests());
        let shortfall = report.shortfall();
        logs.listed = if shortfall.is_none() { wanted } else { Vec::new() };
        self.folder.write_logs(&logs)?;
        if !logs.files.is_empty() {
            block_in_place(|| local::keep_only(&self.folder.logs(), &logs.files))?;
        }
        shortfall.filter(|_| needs_all).map_or(Ok(()), Err)
    }

    pub(crate) fn deliver_logs(&self) -> Result<()> {
        let mut logs = self.folder.read_logs();
        let (changed, from, to) = (logs.undelivered(), self.folder.logs(), self.output_dir()?);
        if changed.is_empty() {
            return Ok(());
        }
        // A delivery removes what is ours and is not being delivered, and an old log must stay.
        let mut ours = logs.delivered.clone();
        ours.retain(|path, _| changed.contains_key(path));
        let delivery = self.delivery(&from, &changed, &to);
        self.deliver(&Delivery { ours: &[ours], may_link: false, ..delivery })?;
        logs.delivered.extend(changed);
        self.folder.write_logs(&logs)
    }
}
