//! What a stop does about the files that only its runtime has.

use std::path::PathBuf;

use base::{Code, Error, Result};
use model::{Keep, Rescue, Saved, Session, SessionId, Stop};
use sessions::runtime_is_gone;
use store::Durability;
use sync::unsaved::{Places, Survey, Unsaved};

use crate::rescue::{RescuePlan, Rescued, describe, most_precious, real_bytes, summarise};
use crate::{Transfers, remote_path};

/// A stop with no `keep` saves this much without asking.
const SAVED_UNASKED: u64 = 1_000_000_000;
const LONGEST_FOLDER_NAME: usize = 40;

impl Transfers {
    /// Saves a stopping session's unsaved files, and fails if the runtime must be held. The
    /// session's record says what is saved and what is left.
    pub(crate) async fn save_unsaved(&self, id: &SessionId) -> Result<()> {
        let session = self.sessions.get(id)?;
        let Some(stop) = session.stop() else { return Ok(()) };
        let was_asked_for = matches!(&stop.keep, Keep::Matching(globs) if !globs.is_empty());
        if session.is_replaced() && session.loses_disk() && !session.is_gone() {
            let problem = "its files were not looked at, as its machine had been replaced";
            return self.change_rescue(id, |rescue| rescue.problem = Some(problem.to_owned()));
        }
        if !session.has_files_at_stake() && !was_asked_for {
            return Ok(());
        }
        match self.survey_and_save(&session, stop).await {
            Err(error) if runtime_is_gone(&error) => Ok(()),
            Err(error) if error.code() == Code::UnsavedFiles => Err(error),
            Err(error) if error.code() == Code::DriveNotFlushed => Err(error),
            // The caller does not want the files, so only their list is missing.
            Err(error) if stop.keep == Keep::Matching(Vec::new()) => {
                let problem = format!("its files could not be listed: {}", error.message());
                self.change_rescue(id, |rescue| rescue.problem = Some(problem))
            }
            Err(error) => {
                let message = format!("its files could not be saved: {}", error.message());
                Err(Error::new(Code::UnsavedFiles, message).with("cause", error.code()))
            }
            Ok(()) => Ok(()),
        }
    }

    /// For a forced stop, which saves nothing but names what it destroys.
    pub(crate) async fn list_unsaved(&self, session: &Session) -> Result<()> {
        let survey = self.survey(session).await?;
        self.note_remaining(session, &survey)?;
        if survey.has_drive {
            let problem = "Drive was not flushed, so its latest writes may be lost".to_owned();
            self.change_rescue(&session.id, |rescue| rescue.problem = Some(problem))?;
        }
        Ok(())
    }

    async fn survey_and_save(&self, session: &Session, stop: &Stop) -> Result<()> {
        let survey = self.survey(session).await?;
        self.note_remaining(session, &survey)?;
        let (wanted, most_bytes) = match &stop.keep {
            Keep::Matching(globs) => (Some(chosen_by(globs, session, &survey)?), None),
            Keep::AllIfSmall if real_bytes(&survey.files) >= SAVED_UNASKED => {
                return Err(held_for(&survey, "that is 1 GB or more, so nothing was moved"));
            }
            Keep::AllIfSmall | Keep::NoneLeft => (None, None),
            // Files saved early, such as older checkpoints, must not use up the limit.
            Keep::WhatFits => (None, Some(self.settings.rescue_bytes + session.rescue.bytes_ahead)),
        };
        // A link to a data set or a cache must not turn a small stop into a large one.
        let linked = survey.files.iter().filter(|it| it.is_linked).map(|it| it.size);
        let follows_links = stop.keep != Keep::AllIfSmall
            || linked.fold(0, u64::saturating_add) <= self.settings.rescue_bytes;
        let wants = |file: &Unsaved| match &wanted {
            Some(places) => places.contains(&file.path),
            None => follows_links || !file.is_linked,
        };
        let into = self.rescue_folder(session, &survey);
        let plan = RescuePlan {
            into: &into,
            top: None,
            within: None,
            wants: &wants,
            most_bytes,
            is_named: wanted.is_some(),
        };
        let mut rescued = self.rescue_session(session, survey, &plan).await?;
        self.note_remaining(session, &rescued.remaining)?;
        if let Some(failure) = rescued.failure {
            return Err(failure);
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

    /// Saves the weights and the newest small files, and leaves the runtime as it is.
    pub(crate) async fn save_ahead(&self, session: &Session) -> Result<()> {
        let survey = self.survey(session).await?;
        let (into, precious) = (self.rescue_folder(session, &survey), most_precious(&survey.files));
        let plan = RescuePlan {
            into: &into,
            top: None,
            within: None,
            wants: &|file| precious.contains(&file.path),
            most_bytes: Some(self.settings.rescue_bytes),
            is_named: false,
        };
        let rescued = self.rescue_session(session, survey, &plan).await?;
        let bytes = rescued.saved.values().map(|(size, _)| size).sum();
        self.change_rescue(&session.id, |rescue| rescue.bytes_ahead = bytes)?;
        rescued.failure.map_or(Ok(()), Err)
    }

    /// Fills the session's own folder, and puts on record what is there.
    async fn rescue_session(
        &self,
        session: &Session,
        survey: Survey,
        plan: &RescuePlan<'_>,
    ) -> Result<Rescued> {
        let rescued = self.rescue(session, survey, plan).await;
        if !rescued.saved.is_empty() {
            let bytes = rescued.saved.values().map(|(size, _)| size).sum();
            let saved =
                Saved { files: rescued.saved.len(), bytes, local_folder: plan.into.to_owned() };
            self.change_rescue(&session.id, |rescue| rescue.saved = Some(saved))?;
        }
        Ok(rescued)
    }

    /// A new folder for each session, and the same one for each try of its stop.
    fn rescue_folder(&self, session: &Session, survey: &Survey) -> PathBuf {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '-';
        let name = session.name.chars().take(LONGEST_FOLDER_NAME);
        let name: String = name.map(|it| if is_plain(it) { it } else { '_' }).collect();
        let id: String = session.id.chars().filter(|it| is_plain(*it)).take(8).collect();
        let wanted = session.save_dir.as_ref().unwrap_or(&self.settings.save_dir);
        // Trying the folder costs a write, which a stop with nothing to save can do without.
        let save_dir =
            if survey.files.is_empty() { wanted.clone() } else { self.usable_save_dir(wanted) };
        save_dir.join(format!("{name}-{id}"))
    }

    fn note_remaining(&self, session: &Session, survey: &Survey) -> Result<()> {
        if !session.has_files_at_stake() {
            return Ok(());
        }
        self.change_rescue(&session.id, |rescue| {
            (rescue.left, rescue.problem) = (summarise(survey, |_| true), None);
            rescue.kernels.clone_from(&survey.kernels);
        })
    }

    fn change_rescue(&self, id: &SessionId, change: impl FnOnce(&mut Rescue)) -> Result<()> {
        self.sessions.update(id, Durability::Lazy, |session| change(&mut session.rescue)).map(drop)
    }
}

/// The places that a `keep` glob stands for. It matches at any depth unless it begins with
/// `/content/` or `./`, since a file too many costs less than one too few.
pub fn keep_places(glob: &str, root: Option<&str>) -> Result<Vec<String>> {
    let whole = remote_path(root, glob)?;
    let relative = whole.strip_prefix("/content/").unwrap_or("**");
    let mut places = vec![format!("./{relative}")];
    if !glob.starts_with('/') && !glob.starts_with("./") {
        places.push(format!("**/{relative}"));
    }
    Places::new(&places).map(|_| places)
}

/// The paths that the `keep` globs select. A glob that matches nothing is probably a typo, so it
/// holds the stop if any file would be discarded.
fn chosen_by(globs: &[String], session: &Session, survey: &Survey) -> Result<Places> {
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
        _ => Ok(chosen),
    }
}

fn held_for(survey: &Survey, why: &str) -> Error {
    let summary = summarise(survey, |_| true).unwrap_or_default();
    let message = format!("only the runtime has {}: {why}", describe(&summary));
    Error::new(Code::UnsavedFiles, message).with("unsaved", summary)
}
