//! Default checkpoints, for a job that gives no `checkpoints`: the files that its program wrote and
//! that have the *usual names*, such as `*.pt`.

use std::path::Path;

use agent_client::operations::UsualNames;
use base::Result;
use model::{Run, Session};
use sync::Filter;
use sync::unsaved::{CACHES, Places};

use crate::driver::Driver;
use crate::folder;

/// The default checkpoint patterns, which the docs also list. The agent adds small files that lie
/// beside a match.
const NAMES: [&str; 9] = [
    "*checkpoint*",
    "*ckpt*",
    "*.pt",
    "*.pth",
    "*.pth.tar",
    "*.safetensors",
    "*.keras",
    "*.h5",
    "*.pkl",
];
/// The most checkpoint files from the source to track, in order to notice their deletion.
const MOST_GIVEN: usize = 1000;

pub fn filter() -> Filter {
    let (places, exclude) = (NAMES.map(str::to_owned).into(), CACHES.map(str::to_owned).into());
    Filter { no_git: true, places, exclude, ..Filter::default() }
}

impl Driver {
    /// The agent's settings for finding default checkpoints, or `None` if the job names its own.
    pub(crate) fn usual_names(&self, session: &Session) -> Result<Option<UsualNames>> {
        if !self.plan.usual_checkpoints {
            return Ok(None);
        }
        // On a persistent disk, use the first attempt's baseline time, so that files from earlier
        // attempts count as written by the program too.
        let first = self.job()?.attempts.into_iter().find(|attempt| attempt.run_id.is_some());
        let baseline = match first {
            Some(first) if first.session_id != session.id && !session.loses_disk() => {
                self.jobs.sessions.get(&first.session_id)?.allocation().and_then(|it| it.baseline)
            }
            _ => session.allocation().and_then(|it| it.baseline),
        };
        Ok(Some(UsualNames {
            since: baseline.unwrap_or(i64::MAX),
            most_bytes: self.jobs.settings.rescue_bytes,
            given: self.given_checkpoints()?,
        }))
    }

    /// The source's files that match the default checkpoint patterns. The list is cached, as the
    /// source snapshot never changes.
    fn given_checkpoints(&self) -> Result<Vec<String>> {
        let list = self.folder.sync_state().join("given.json");
        if let Ok(given) = folder::read(&list) {
            return Ok(given);
        }
        let (names, mut given) = (Places::new(&filter().places)?, Vec::new());
        tokio::task::block_in_place(|| find(&self.folder.source(), "", &names, &mut given));
        folder::write(&list, &given)?;
        Ok(given)
    }

    /// Whether another unfinished job has the same `output_dir`.
    pub(crate) fn shares_output_dir(&self) -> Result<bool> {
        let output_dir = self.job()?.output_dir;
        let open = self.jobs.store.read(|tables| tables.open_jobs())?;
        let mut others = open.iter().filter(|run| run.id != self.id).filter_map(Run::job);
        Ok(others.any(|job| job.output_dir == output_dir))
    }
}

fn find(folder: &Path, prefix: &str, names: &Places, found: &mut Vec<String>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find(&entry.path(), &format!("{path}/"), names, found);
        } else if found.len() < MOST_GIVEN && names.contains(&path) {
            found.push(path);
        }
    }
}
