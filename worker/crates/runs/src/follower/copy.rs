//! Copies a run's output to this machine: small pages with each poll, and a backlog in large reads.

use std::sync::atomic::Ordering;
use std::time::Duration;

use agent_client::operations::{JournalPiece, Page, Poll, ReadJournal};
use agent_client::{CallError, Envelope, Reply};
use base::{Error, Result, time};
use futures_util::StreamExt;
use model::{Cause, Cursor, JournalFile, State};
use tokio::time::Instant;

use super::Follower;

pub(super) const POLL_SECONDS: f64 = 25.0;
pub(super) const PAGE_BYTES: u64 = 64 << 10;
/// For a backlog smaller than this, a few more polls are quicker than opening a second socket.
const BULK_FROM: u64 = 3 * PAGE_BYTES;
const CHUNK_BYTES: u64 = 1 << 20;
const CHUNKS_AHEAD: usize = 4;
/// While copying a backlog, the run's state is polled again after this many chunks.
const CHUNKS_IN_A_ROUND: usize = 64;
/// A quiet run's `observed_at` is stored no more often than this.
const OBSERVED_EVERY: Duration = Duration::from_secs(5);
/// Replaces [`OBSERVED_EVERY`] while the run prints nothing and nobody asks about it. It is longer
/// because each write to the store wakes every process.
const SILENCE_OBSERVED_EVERY: Duration = Duration::from_secs(60);
const LONG_ENOUGH_TO_CATCH_MILLISECONDS: i64 = 1000;

fn backlog(home: &Cursor, available: &Cursor) -> u64 {
    let missing = JournalFile::ALL.map(|file| available[file].saturating_sub(home[file]));
    missing.into_iter().fold(0, u64::saturating_add)
}

/// Whether the run may have been ended by a provider that signals every process before it takes the
/// runtime back. Asking the provider takes time, so short runs that exit normally skip it.
fn may_be_revoked(state: &State) -> bool {
    let lasted =
        state.ended_at().zip(state.started_at).map(|(end, start)| end.saturating_sub(start));
    let died = [Cause::KernelDied, Cause::KeeperDied, Cause::ProcessStateLost, Cause::NeverStarted];
    state.cause().is_some_and(|cause| died.contains(cause))
        || state.exit_code().is_some_and(|code| {
            // A program may catch the provider's signal and exit with any code, given time.
            !(0..128).contains(&code) || lasted > Some(LONG_ENOUGH_TO_CATCH_MILLISECONDS)
        })
}

impl Follower {
    pub fn next_poll(&self) -> Result<Poll> {
        let cursor = self.output.cursor()?;
        // A borrow is a read lock, which queues behind a waiting writer. Taking a second one while
        // the first is alive would deadlock with a watcher that is being added or removed.
        let (linger, cues) = {
            let watchers = self.watchers.borrow();
            (watchers.linger().as_secs_f64(), watchers.cues().cloned().collect())
        };
        let progress = self.progress.borrow();
        let behind = backlog(&cursor, &progress.available);
        let poll = Poll {
            run: self.id.clone(),
            cursor,
            revision: progress.run.state.revision,
            active_run_id: progress.run.state.active_run_id.clone(),
            wait: POLL_SECONDS,
            linger,
            cues,
            // Ask for no output if the backlog is large: it is fetched on the socket for large
            // messages.
            budget: if behind >= BULK_FROM { 0 } else { PAGE_BYTES },
            fence: false,
            end: false,
            quiet_samples_wait: self.is_resting.load(Ordering::Relaxed),
        };
        // After a failure, poll without waiting, so that watchers learn of the recovery at once.
        Ok(if behind > 0 || progress.error.is_some() { poll.at_once() } else { poll })
    }

    pub async fn poll(&self, poll: &Poll) -> Result<()> {
        let envelope = Envelope::new(poll).waiting(poll.duration());
        let reply = self.agent()?.send(&envelope).await.map_err(CallError::into_cause)?;
        self.take_page(poll, reply).await
    }

    pub async fn take_page(&self, poll: &Poll, reply: Reply<Page>) -> Result<()> {
        let Page { mut state, sizes, lengths, wants_room, .. } = reply.result;
        self.wants_room.store(wants_room, Ordering::Relaxed);
        let mut content = &reply.content[..];
        // Store the state even if there is no room for the output. Otherwise the run would seem to
        // go on, and keep its runtime billing.
        let mut copied = Ok(());
        for file in JournalFile::ALL {
            let part = content.split_off(..lengths[file] as usize).ok_or_else(short)?;
            copied = copied.and_then(|()| self.output.put(file, poll.cursor[file], part));
        }
        let behind = backlog(&self.output.cursor()?, &sizes);
        if copied.is_ok() && behind >= BULK_FROM {
            // Check for room first, or each chunk would be fetched only to fail on writing.
            copied = base::files::check_room(&self.output.path("text"), behind.min(CHUNK_BYTES));
        }
        let known = self.run();
        if state.has_ended() && !known.state.has_ended() && may_be_revoked(&state) {
            self.sessions.check_not_revoked(known.session_id()?).await?;
        }
        let complete = state.has_ended() && self.output.cursor()?.covers(&sizes);
        let mut observation = self.observe(&known, complete.then_some(&state));
        self.is_resting
            .store(observation.can_rest && !observation.wants_stacks(&known), Ordering::Relaxed);
        if !state.has_ended() && observation.wants_stacks(&known) {
            observation.stacks = Box::pin(self.stacks()).await;
        }
        let is_silent = poll.wait >= POLL_SECONDS && lengths.total() == lengths.samples;
        let every = if is_silent { SILENCE_OBSERVED_EVERY } else { OBSERVED_EVERY };
        let is_stale = known.observed_at().is_none_or(|at| time::since(at) > every);
        // Do not wake the watchers yet, or they would see the new output with the old state.
        self.progress.send_if_modified(|progress| {
            progress.error = copied.clone().err();
            progress.answered_at = Some(Instant::now());
            progress.available = sizes;
            // With a backlog, the last sample that has been read is from some time ago.
            progress.quiet_for = if behind == 0 { observation.quiet_for } else { Duration::ZERO };
            if observation.summary.is_some() && !progress.run.is_complete() {
                progress.run.summary.clone_from(&observation.summary);
            }
            false
        });
        let queue_moved = state.active_run_id != known.state.active_run_id;
        let has_changed = queue_moved || state.revision > known.state.revision;
        if complete || is_stale || has_changed || observation.is_urgent_for(&known) {
            self.update(|run| {
                if let Some(execution) = run.execution_mut() {
                    execution.observed_at = Some(time::now());
                }
                observation.apply_to(run);
                if complete {
                    run.mark_complete();
                }
                if state.revision >= run.state.revision {
                    state.cwd = state.cwd.take().or(run.state.cwd.take());
                    run.state = state;
                }
            })?;
        }
        self.progress.send_modify(|_| {});
        copied
    }

    /// Fetches a large backlog of output, if there is one, and returns whether there was.
    pub async fn catch_up(&self) -> Result<bool> {
        let (home, available) = (self.output.cursor()?, self.progress.borrow().available);
        if backlog(&home, &available) < BULK_FROM {
            return Ok(false);
        }
        let chunks = JournalFile::ALL.into_iter().flat_map(|file| {
            let offsets = (home[file]..available[file]).step_by(CHUNK_BYTES as usize);
            offsets.map(move |at| (file, at, CHUNK_BYTES.min(available[file] - at)))
        });
        let reads: Vec<_> = chunks.take(CHUNKS_IN_A_ROUND).map(|chunk| self.read(chunk)).collect();
        // Write the chunks in order, so that a file's length stays the offset to resume from.
        let mut reads = futures_util::stream::iter(reads).buffered(CHUNKS_AHEAD);
        while let Some(read) = reads.next().await {
            let (file, offset, reply) = read?;
            self.output.put(file, offset, &reply.content)?;
            self.progress.send_modify(|_| {});
        }
        Ok(true)
    }

    async fn read(
        &self,
        chunk: (JournalFile, u64, u64),
    ) -> Result<(JournalFile, u64, Reply<JournalPiece>)> {
        let (file, offset, length) = chunk;
        let read = ReadJournal { run: self.id.clone(), file, offset, length };
        let reply = self.agent()?.send(&Envelope::new(&read).bulk()).await;
        let reply = reply.map_err(CallError::into_cause)?;
        // A short read is fine if another process finished the copy and had the runtime delete its
        // files.
        if reply.content.len() as u64 != length && self.output.cursor()?[file] < offset + length {
            return Err(short());
        }
        Ok((file, offset, reply))
    }
}

fn short() -> Error {
    Error::internal("the runtime sent a piece of a journal that is not the length it named")
}
