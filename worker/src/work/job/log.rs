//! A job's log: what its attempts printed, one after another, as a journal of its own.

use base::Result;
use serde::{Deserialize, Serialize};
use store::JournalFile;
use store::job::Job;

use super::{Driver, folder};

const CHUNK_BYTES: u64 = 1 << 20;
const ONE_STREAM: &[u8] = b"{\"at\":0,\"kind\":\"stdout\"}\n";

/// The attempt that is being copied, and where its own text begins in the log.
#[derive(Default, Serialize, Deserialize)]
struct Place {
    attempt: usize,
    at: u64,
}

impl Driver {
    /// A full disk must not keep a runtime from being released, and the attempts keep their own output.
    pub(super) fn extend_log(&self, job: &Job) {
        if let Err(error) = self.copy_log(job) {
            tracing::warn!(job = self.id, exception = %error, "cannot write a job's log");
        }
    }

    /// The log's length is the cursor, so a cut anywhere is made good by the next call.
    fn copy_log(&self, job: &Job) -> Result<()> {
        let (runs, own) = (&self.work.runs, self.work.runs.get(&self.id)?);
        let log = self.work.sessions.store.output(&own);
        let place_file = log.path("attempt.json");
        let mut place: Place = folder::read(&place_file).unwrap_or_default();
        for (index, attempt) in job.attempts.iter().enumerate().skip(place.attempt) {
            let Some(id) = &attempt.run_id else { continue };
            let sizes = log.cursor()?;
            if sizes.events == 0 {
                log.put(JournalFile::Events, 0, ONE_STREAM)?;
            }
            let mut heading = String::new();
            if index > 0 {
                let hardware = attempt.hardware.as_deref().unwrap_or_default();
                let loss = job.attempts[index - 1].loss.as_deref().unwrap_or_default();
                heading = format!("\n--- attempt {}, on {hardware}, after {loss} ---\n", index + 1);
            }
            if index > place.attempt {
                place = Place { attempt: index, at: sizes.text + heading.len() as u64 };
                folder::write(&place_file, &place)?;
            }
            if sizes.text < place.at {
                log.put(JournalFile::Text, place.at - heading.len() as u64, heading.as_bytes())?;
            }
            let text = runs.transcript(&runs.get(id)?)?.text();
            for from in
                (sizes.text.saturating_sub(place.at)..text.len()).step_by(CHUNK_BYTES as usize)
            {
                log.put(JournalFile::Text, place.at + from, &text.read(from..from + CHUNK_BYTES)?)?;
            }
        }
        if job.stage == store::job::Stage::Ended {
            log.sync();
        }
        Ok(())
    }
}
