//! Saves the files that exist only on a runtime when its session is stopped.

use std::path::PathBuf;
use std::sync::Arc;

use base::{Code, Error, Result};
use model::{Keep, Purpose, Rescue, Saved, Session, SessionId, Stop};
use store::Durability;
use sync::unsaved::{Places, Survey};

use crate::rescue::{RescuePlan, Rescued, Wanted, describe, real_bytes, summarise};
use crate::{Transfers, remote_path};

/// Stopping without `keep` saves the unsaved files if they total less than this many bytes.
const SAVED_UNASKED: u64 = 1_000_000_000;
const LONGEST_FOLDER_NAME: usize = 40;

impl Transfers {
    /// Lists the unsaved files and downloads those that `stop.keep` selects. Fails if the runtime
    /// must not be released yet. Records in the session what was saved and what is left.
    pub(crate) async fn survey_and_save(
        self: &Arc<Self>,
        session: &Session,
        stop: &Stop,
    ) -> Result<()> {
        let survey = self.survey(session).await?;
        self.note_remaining(session, &survey)?;
        let rescue_bytes = self.settings.rescue_bytes;
        let linked = survey.files.iter().filter(|it| it.is_linked).map(|it| it.size);
        let linked_bytes = linked.fold(0, u64::saturating_add);
        let (wanted, most_bytes) = match &stop.keep {
            Keep::Matching(globs) => (Wanted::Matching(chosen_by(globs, session, &survey)?), None),
            Keep::AllIfSmall if real_bytes(&survey.files) >= SAVED_UNASKED => {
                return Err(held_for(&survey, "that is 1 GB or more, so nothing was moved"));
            }
            // Skip links if they add up to too much, as they probably lead to a data set or a
            // cache.
            Keep::AllIfSmall if linked_bytes > rescue_bytes => (Wanted::AllButLinks, None),
            Keep::AllIfSmall | Keep::NoneLeft => (Wanted::All, None),
            // Files saved early, such as older checkpoints, must not use up the limit.
            Keep::WhatFits => (Wanted::All, Some(rescue_bytes + session.rescue.bytes_ahead)),
        };
        let purpose = Purpose::Stop(stop.keep.clone());
        let mut rescued = self.rescue_session(session, survey, wanted, most_bytes, purpose).await?;
        self.note_remaining(session, &rescued.remaining)?;
        if let Some(interruption) = rescued.interruption {
            return Err(interruption);
        }
        if stop.keep == Keep::Matching(Vec::new()) {
            rescued.shortfall = None;
        }
        // Flushing unmounts Drive, so do it only if the stop will not be called off.
        let goes_ahead = rescued.shortfall.is_none() || stop.is_last_try;
        if rescued.remaining.has_drive && session.has_files_at_stake() && goes_ahead {
            self.flush_drive(session).await?;
        }
        match rescued.shortfall {
            Some(cause) => {
                Err(held_for(&rescued.remaining, cause.message()).with("cause", cause.code()))
            }
            None => Ok(()),
        }
    }

    /// Downloads unsaved files into the session's results folder, and records the folder's totals.
    pub(crate) async fn rescue_session(
        self: &Arc<Self>,
        session: &Session,
        survey: Survey,
        wanted: Wanted,
        most_bytes: Option<u64>,
        purpose: Purpose,
    ) -> Result<Rescued> {
        let plan = RescuePlan::new(self.rescue_folder(session, &survey), wanted, most_bytes);
        let rescued = self.rescue(session, survey, &plan, purpose, |_| Ok(())).await?;
        if !rescued.saved.is_empty() {
            let bytes = rescued.saved.values().map(|(size, _)| size).sum();
            let saved = Saved { files: rescued.saved.len(), bytes, local_folder: plan.into };
            self.change_rescue(&session.id, |rescue| rescue.saved = Some(saved))?;
        }
        Ok(rescued)
    }

    /// The local folder for a session's unsaved files. It is unique to the session, and the same
    /// for each try at stopping it.
    fn rescue_folder(&self, session: &Session, survey: &Survey) -> PathBuf {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '-';
        let name = session.name.chars().take(LONGEST_FOLDER_NAME);
        let name: String = name.map(|it| if is_plain(it) { it } else { '_' }).collect();
        let id: String = session.id.chars().filter(|it| is_plain(*it)).take(8).collect();
        let wanted = session.save_dir.as_ref().unwrap_or(&self.settings.save_dir);
        // Checking that the folder is writable costs a write, so skip that if there is nothing to
        // save.
        let save_dir =
            if survey.files.is_empty() { wanted.clone() } else { self.usable_save_dir(wanted) };
        save_dir.join(format!("{name}-{id}"))
    }

    pub(crate) fn note_remaining(&self, session: &Session, survey: &Survey) -> Result<()> {
        if !session.has_files_at_stake() {
            return Ok(());
        }
        self.change_rescue(&session.id, |rescue| {
            (rescue.left, rescue.problem) = (summarise(survey, |_| true), None);
            rescue.kernels.clone_from(&survey.kernels);
        })
    }

    pub(crate) fn change_rescue(
        &self,
        id: &SessionId,
        change: impl FnOnce(&mut Rescue),
    ) -> Result<()> {
        self.sessions.update(id, Durability::Lazy, |session| change(&mut session.rescue)).map(drop)
    }
}

/// Expands a `keep` glob into path patterns. It matches at any depth unless it begins with `/` or
/// `./`, since saving an extra file costs less than losing one.
pub fn keep_places(glob: &str, root: Option<&str>) -> Result<Vec<String>> {
    let whole = remote_path(root, glob)?;
    let relative = whole.strip_prefix("/content/").unwrap_or("**");
    let mut places = vec![format!("./{relative}")];
    if !glob.starts_with('/') && !glob.starts_with("./") {
        places.push(format!("**/{relative}"));
    }
    Places::new(&places).map(|_| places)
}

/// Expands all the `keep` globs into path patterns. A glob that matches nothing is probably a typo,
/// so it fails the stop if any file would be discarded.
fn chosen_by(globs: &[String], session: &Session, survey: &Survey) -> Result<Vec<String>> {
    let (mut all, mut unmatched) = (Vec::new(), None);
    for glob in globs {
        let places = keep_places(glob, session.root())?;
        let matcher = Places::new(&places)?;
        let mut paths = survey.files.iter().map(|file| &file.path).chain(survey.at_home.keys());
        if !paths.any(|path| matcher.contains(path)) {
            unmatched = Some(glob);
        }
        all.extend(places);
    }
    let chosen = Places::new(&all)?;
    match unmatched {
        Some(glob) if survey.files.iter().any(|file| !chosen.contains(&file.path)) => {
            Err(held_for(survey, &format!("`{glob}` in `keep` matches none, so nothing was moved")))
        }
        _ => Ok(all),
    }
}

fn held_for(survey: &Survey, why: &str) -> Error {
    let summary = summarise(survey, |_| true).unwrap_or_default();
    let message = format!("only the runtime has {}: {why}", describe(&summary));
    Error::new(Code::UnsavedFiles, message).with("unsaved", summary)
}
