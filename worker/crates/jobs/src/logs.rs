//! The log files that a job's program writes beside its checkpoints. They are downloaded as they
//! grow, new blocks only, and restored with a checkpoint so that a restart appends to them.

use base::{Code, Result};
use model::Session;
use serde::{Deserialize, Serialize};
use sync::Digests;
use sync::local::{self, Delivery};
use tokio::task::block_in_place;

use crate::driver::Driver;

/// The most bytes of logs to keep in sync while the program runs. It is limited because each sync
/// reads every changed log in full.
const MOST_BYTES: u64 = 1_000_000_000;

/// A log's path, size and modification time on the runtime.
type Listed = (String, u64, i64);

#[derive(Default, Serialize, Deserialize)]
pub struct Logs {
    /// The runtime's list of log files at the last complete copy, used to skip an unchanged list.
    listed: Vec<Listed>,
    /// The downloaded log files in the job's private folder.
    pub files: Digests,
    /// The log files that the job has put in `output_dir`, and may therefore replace.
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
    /// Downloads the log files that have changed. With `needs_all`, missing any one is an error.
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
        // A log that changed too fast to be copied keeps its earlier copy.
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
        // `deliver` deletes files in `ours` that it is not copying, so list only the changed logs.
        let mut ours = logs.delivered.clone();
        ours.retain(|path, _| changed.contains_key(path));
        let delivery = self.delivery(&from, &changed, &to);
        self.deliver(&Delivery { ours: &[ours], may_link: false, ..delivery })?;
        logs.delivered.extend(changed);
        self.folder.write_logs(&logs)
    }
}
