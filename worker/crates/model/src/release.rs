//! When a runtime is released, and what becomes of the files that only it has.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base::time::{self, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{HeldStop, Hold, Phase, Session, SessionState};

/// Colab's own longest lifetime, and so the default of `max_hours`.
pub const LONGEST_RENTAL: Duration = Duration::from_secs(24 * 3600);
/// How many folders and files a summary names.
const NAMED: usize = 6;

/// Which of the files that exist only on a runtime are downloaded when its session is stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    /// Saves all unsaved files if they are small. Otherwise saves none, and asks the caller to
    /// choose.
    #[default]
    AllIfSmall,
    /// Saves the files that match these globs. The caller has agreed to discard the rest.
    Matching(Vec<String>),
    /// Saves as many files as the owner's size limit allows, as no caller is there to choose.
    WhatFits,
    /// The files have already been handled, or there can be none, so the stop does not list any.
    NoneLeft,
}

/// What caused a session to be stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Idle,
    MaxHours,
    #[default]
    #[serde(other)]
    Request,
}

/// Which of a session's files were saved or lost in stopping it, and which kernels were alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rescue {
    pub saved: Option<Saved>,
    /// How many of the saved bytes were saved before any stop, in case the provider reclaimed the
    /// runtime.
    pub bytes_ahead: u64,
    /// The unsaved files that are still on the runtime, or that were destroyed with it.
    pub left: Option<FileSummary>,
    /// The kernels that were alive at the stop, and whose variables a release destroys.
    pub kernels: Vec<String>,
    /// Why the runtime was released although some files or logs had not been downloaded.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub files: usize,
    pub bytes: u64,
    pub local_folder: PathBuf,
}

/// A short summary of a list of files: the totals, and the largest folders and files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileSummary {
    pub files: u64,
    pub bytes: u64,
    /// The largest folders, two levels deep at most.
    pub folders: Vec<FolderSize>,
    pub largest: Vec<FileSize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FolderSize {
    pub path: String,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSize {
    pub path: String,
    pub bytes: u64,
}

impl FileSummary {
    /// Summarises files, each given as a path and a size. Returns `None` if there are none.
    pub fn of<'a>(files: impl Iterator<Item = (&'a str, u64)>) -> Option<Self> {
        let mut files: Vec<(&str, u64)> = files.collect();
        let mut by_folder = BTreeMap::<&str, (u64, u64)>::new();
        for (path, size) in &files {
            let folder = path.match_indices('/').take(2).last().map_or(".", |(at, _)| &path[..at]);
            let (count, bytes) = by_folder.entry(folder).or_default();
            (*count, *bytes) = (*count + 1, bytes.saturating_add(*size));
        }
        let mut folders: Vec<FolderSize> = by_folder
            .into_iter()
            .map(|(path, (files, bytes))| FolderSize { path: path.to_owned(), files, bytes })
            .collect();
        let bytes = folders.iter().fold(0, |sum: u64, folder| sum.saturating_add(folder.bytes));
        folders.sort_by_key(|folder| Reverse(folder.bytes));
        folders.truncate(NAMED);
        files.sort_unstable_by_key(|(path, size)| (Reverse(*size), *path));
        let largest = files.iter().take(NAMED);
        let largest = largest.map(|(path, bytes)| FileSize { path: (*path).into(), bytes: *bytes });
        let summary =
            Self { files: files.len() as u64, bytes, folders, largest: largest.collect() };
        (summary.files > 0).then_some(summary)
    }
}

/// When and why we will release a runtime if nobody acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub at: Timestamp,
    pub trigger: Trigger,
}

impl Session {
    /// Whether releasing the runtime destroys its files.
    pub fn loses_disk(&self) -> bool {
        !self.ownership.is_borrowed() && self.runtime().is_some_and(|it| !it.traits.keeps_root)
    }

    /// Whether stopping this session would destroy files that the user's work may have written.
    pub fn has_files_at_stake(&self) -> bool {
        self.loses_disk()
            && !self.ownership.outlives_session()
            && self.start.ready_at.is_some()
            && !self.is_lost()
            && self.stop().is_none_or(|stop| stop.keep != Keep::NoneLeft)
    }

    /// When the session reaches `max_hours`. A rented runtime that we allocated always has a
    /// deadline.
    pub fn deadline(&self) -> Option<Timestamp> {
        let is_ours = self.ownership.is_ours() && self.job.is_none();
        let limit =
            self.spec.max_time.or((is_ours && self.loses_disk()).then_some(LONGEST_RENTAL))?;
        self.allocation()?.allocated_at.unwrap_or(self.created_at).checked_add(limit).ok()
    }

    pub fn idle_limit(&self) -> Option<Duration> {
        [self.spec.idle_limit, self.idle_limit_after_stop].into_iter().flatten().min()
    }

    /// Whether running work postpones the runtime's expiry. It does not once a stop for a caller or
    /// for `max_hours` has been postponed (held), as that stop was meant to end the work.
    pub fn waits_for_work(&self) -> bool {
        self.hold().is_none_or(|hold| hold.trigger == Trigger::Idle)
    }

    /// When the runtime first reaches its idle limit, `max_hours`, or the end of a postponed stop.
    pub fn expiry(&self, is_working: bool) -> Option<Expiry> {
        if self.is_gone() || self.phase() == Phase::Ended {
            return None;
        }
        let held = self.hold().map(|hold| Expiry { at: hold.until, trigger: hold.trigger });
        let soonest = match held {
            Some(held) if held.trigger == Trigger::MaxHours => return Some(held),
            Some(held) if held.trigger == Trigger::Request => Some(held),
            _ if is_working || self.phase() < Phase::Ready => None,
            Some(held) => Some(held),
            None => self.idle_limit().and_then(|limit| {
                Some(Expiry { at: self.used_at.checked_add(limit).ok()?, trigger: Trigger::Idle })
            }),
        };
        let deadline = self.deadline().map(|at| Expiry { at, trigger: Trigger::MaxHours });
        soonest.into_iter().chain(deadline).min_by_key(|expiry| expiry.at)
    }

    /// Like [`Self::expiry`], but for a postponed (held) stop it is the time of the next try.
    pub fn next_stop(&self, is_working: bool) -> Option<Expiry> {
        let expiry = self.expiry(is_working)?;
        let hold = self.hold().filter(|hold| hold.until == expiry.at);
        Some(Expiry { at: hold.map_or(expiry.at, Hold::next_try), ..expiry })
    }

    /// Notes that a caller or its work is using the runtime, which calls off a pending release
    /// unless that is for `max_hours`. A caller who had asked for the stop still gets it, once the
    /// runtime has been idle for `hold_time`.
    pub fn mark_used(&mut self, hold_time: Duration) {
        self.used_at = time::now();
        let SessionState::Ready { held, .. } = &mut self.state else { return };
        let Some(HeldStop { hold: Some(Hold { trigger, .. }), .. }) = *held else { return };
        if trigger != Trigger::MaxHours {
            *held = None;
            self.rescue.left = None;
        }
        if trigger == Trigger::Request {
            self.idle_limit_after_stop = Some(hold_time);
        }
    }
}
