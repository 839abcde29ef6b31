//! A job's log: what its attempts printed, one after another, read from their own journals.

use std::ops::{ControlFlow, Range};

use base::Result;
use model::job::Job;
use model::{Cursor, Run};
use store::Store;

use super::{Event, Message, Stream, Transcript};

pub(super) struct AttemptLog {
    /// The line that introduces the attempt in the log. The first attempt has none.
    pub heading: String,
    pub transcript: Transcript,
}

impl Transcript {
    pub(crate) fn of(store: &Store, run: &Run) -> Result<Self> {
        let own = Self::open(store.output(run))?;
        let Some(job) = run.job().filter(|_| run.pruned_at().is_none()) else {
            return Ok(own);
        };
        let attempts = attempt_logs(store, job)?;
        let joined = Self { output: own.output.clone(), sizes: Cursor::default(), attempts };
        // Earlier versions gave a job a copy of this log, and may have pruned the attempts since.
        Ok(if own.sizes.text > joined.text().len() { own } else { joined })
    }

    /// Finds the attempt whose output has one of the job's messages, and rebases the message's
    /// offsets to that attempt.
    pub(super) fn in_attempt(&self, message: &Message) -> Option<(&Self, Message)> {
        let mut start = message.data.start;
        for AttemptLog { transcript, .. } in &self.attempts {
            if start < transcript.sizes.data {
                let data = start..start.saturating_add(message.size());
                return Some((transcript, Message { data, ..message.clone() }));
            }
            start -= transcript.sizes.data;
        }
        None
    }

    /// Visits all attempts' events as one sequence, starting shortly before `offset` in the job's
    /// log.
    pub(super) fn attempt_events(
        &self,
        offset: u64,
        mut visit: impl FnMut(Event, Range<u64>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (mut end, mut data_end) = (0, 0);
        for AttemptLog { heading, transcript } in &self.attempts {
            let heading = end..end + heading.len() as u64;
            let start = heading.end;
            end = start + transcript.sizes.text;
            let data_start = data_end;
            data_end += transcript.sizes.data;
            if end < offset {
                continue;
            }
            let mut flow = ControlFlow::Continue(());
            if !heading.is_empty() && offset <= heading.end {
                let kind = Stream::Stdout.name().to_owned();
                flow = visit(Event { kind, ..Event::default() }, heading)?;
            }
            if flow.is_continue() {
                transcript.journal_events(offset.saturating_sub(start), |mut event, range| {
                    event.data.0 = event.data.0.saturating_add(data_start);
                    flow = visit(event, start + range.start..start + range.end)?;
                    Ok(flow)
                })?;
            }
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn attempt_logs(store: &Store, job: &Job) -> Result<Vec<AttemptLog>> {
    let mut logs = Vec::new();
    for (index, attempt) in job.attempts.iter().enumerate() {
        let Some(id) = &attempt.run_id else { continue };
        let mut heading = String::new();
        if index > 0 {
            let hardware = attempt.hardware.as_deref().unwrap_or_default();
            let loss = job.attempts[index - 1].loss.as_deref().unwrap_or_default();
            heading = format!("\n--- attempt {}, on {hardware}, after {loss} ---\n", index + 1);
        }
        logs.push(AttemptLog { heading, transcript: Transcript::open(store.output_of(id))? });
    }
    Ok(logs)
}

#[cfg(test)]
mod tests {
    use model::job::Attempt;
    use model::{Command, JournalFile, RunKind, SessionId};

    use super::*;
    use crate::Piece;

    const WHOLE: &str = "out 1\nerr 1\n\n--- attempt 2, on T4, after lost ---\nout 2\nerr 2\n";

    fn job_with_two_attempts(store: &Store) -> Run {
        let mut attempts = Vec::new();
        for number in ["1", "2"] {
            let events = "{\"at\":0,\"kind\":\"stdout\"}\n{\"at\":6,\"kind\":\"stderr\"}\n";
            let (output, text) =
                (store.output_of(&number.into()), format!("out {number}\nerr {number}\n"));
            output.put(JournalFile::Events, 0, events.as_bytes()).unwrap();
            output.put(JournalFile::Text, 0, text.as_bytes()).unwrap();
            attempts.push(Attempt {
                run_id: Some(number.into()),
                hardware: Some("T4".into()),
                loss: Some("lost".into()),
                ..Attempt::new(SessionId::random())
            });
        }
        let command = Command { argv: Vec::new(), environment_keys: Vec::new() };
        Run::new(RunKind::Job { command, job: Box::new(Job { attempts, ..Job::default() }) }, "")
    }

    #[test]
    fn any_page_of_a_jobs_log_is_exact_and_has_its_streams() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path());
        let log = Transcript::of(&store, &job_with_two_attempts(&store)).unwrap();
        assert_eq!(log.stream(Stream::Stderr).unwrap().read(0..99).unwrap(), b"err 1\nerr 2\n");
        for start in 0..WHOLE.len() {
            for end in start..=WHOLE.len() {
                let page = log.text().read(start as u64..end as u64).unwrap();
                assert_eq!(page, &WHOLE.as_bytes()[start..end]);
            }
            let mut covered = start as u64;
            let visit = |piece, range: Range<u64>| {
                assert!(matches!(piece, Piece::Stream(_)) && range.start <= covered);
                covered = covered.max(range.end);
                ControlFlow::Continue(())
            };
            log.each_from(start as u64, visit).unwrap();
            assert_eq!(covered, WHOLE.len() as u64);
        }
    }

    #[test]
    fn an_earlier_versions_copy_is_read_only_where_the_attempts_have_less() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path());
        let job = job_with_two_attempts(&store);
        let read = || Transcript::of(&store, &job).unwrap().text().read(0..99).unwrap();
        store.output(&job).put(JournalFile::Text, 0, &WHOLE.as_bytes()[..9]).unwrap();
        assert_eq!(read(), WHOLE.as_bytes());
        store.output(&job).put(JournalFile::Text, 0, WHOLE.as_bytes()).unwrap();
        store.output_of(&"1".into()).delete().unwrap();
        assert_eq!(read(), WHOLE.as_bytes());
    }
}
