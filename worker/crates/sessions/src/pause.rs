//! A pause is a stop, with a record of what to ask for again.

use std::path::PathBuf;

use base::{Code, Error, Result};
use model::notebook::Pause;
use model::{Phase, Run, Session, SessionSpec};
use store::Durability;

use crate::Sessions;

impl Sessions {
    /// Stored before the session is stopped, so that no crash leaves it gone and forgotten.
    pub fn record_pause(&self, session: &Session, notebook_path: PathBuf) -> Result<Pause> {
        self.store.write(Durability::Synced, |tables| {
            let open = tables.open_runs(&session.id)?.into_iter().map(|run| run.id);
            let mut pause = Pause {
                name: session.name.clone(),
                session_id: session.id.clone(),
                notebook_path,
                spec: same_again(session),
                open_runs: open.collect(),
                resumed_as: None,
                request_id: None,
                is_over: false,
            };
            if let Some(last) = tables.get::<Pause>(&pause.name)? {
                if last.session_id == session.id && session.phase > Phase::Ready {
                    // A session that has ended no longer knows its runs or its token.
                    pause = Pause { notebook_path: pause.notebook_path, ..last.clone() };
                }
                tables.delete(&last)?;
            }
            tables.insert(&pause).map(|()| pause)
        })
    }

    /// Each with the session that it stopped. One whose stop was held is not among them.
    pub fn pauses(&self) -> Result<Vec<(Pause, Session)>> {
        let mut pauses = Vec::new();
        for mut pause in self.store.read(|tables| tables.pauses())? {
            // The call that began the run may not have lived to say so.
            let run = self.requested_run(pause.request_id.as_deref())?;
            pause.is_over |= run.is_some_and(|run| Some(run.session_id) == pause.resumed_as);
            let stopped = self.get(&pause.session_id)?;
            pauses.extend((stopped.phase > Phase::Ready).then_some((pause, stopped)));
        }
        Ok(pauses)
    }

    pub fn requested_run(&self, request_id: Option<&str>) -> Result<Option<Run>> {
        let Some(id) = request_id else { return Ok(None) };
        self.store.read(|tables| tables.run_by_request(id))
    }

    /// The pause of this name, the session that it stopped, and any that a resume has alive.
    pub fn paused(&self, name: &str) -> Result<(Pause, Session, Option<Session>)> {
        let not_paused = || Error::new(Code::NotPaused, format!("session `{name}` is not paused"));
        let found = self.pauses()?.into_iter().find(|(pause, _)| pause.name == name);
        let (pause, stopped) = found.ok_or_else(not_paused)?;
        let resumed = pause.resumed_as.as_deref().map(|id| self.get(id)).transpose()?;
        let resumed = resumed.filter(|it| it.phase <= Phase::Ready && it.gone_at.is_none());
        if pause.is_over && resumed.is_none() {
            self.replace_pause(&pause, None)?;
            return Err(not_paused());
        }
        Ok((pause, stopped, resumed))
    }

    /// Forgets the pause of this name, with any token that it holds. Says whether there was one.
    pub fn discard_pause(&self, name: &str) -> Result<bool> {
        let found = self.pauses()?.into_iter().find(|(pause, _)| pause.name == name);
        let Some((pause, _)) = found else { return Ok(false) };
        self.replace_pause(&pause, None)?;
        Ok(!pause.is_over)
    }

    /// Changes or removes the record, unless it has gone or a later pause has its place.
    pub fn replace_pause(&self, pause: &Pause, new: Option<&Pause>) -> Result<()> {
        self.store.write(Durability::Synced, |tables| {
            let stored = tables.get::<Pause>(&pause.name)?;
            match (stored.filter(|it| it.session_id == pause.session_id), new) {
                (None, _) => Ok(()),
                (Some(stored), None) => tables.delete(&stored),
                (Some(_), Some(new)) => {
                    tables.update(&pause.name, |it: &mut Pause| it.clone_from(new)).map(drop)
                }
            }
        })
    }
}

/// The session's wish, with the hardware that it was given first in line.
fn same_again(session: &Session) -> SessionSpec {
    let mut spec = SessionSpec { attach: None, ..session.spec.clone() };
    match spec.hardware.get_mut(..=session.refusals.len()) {
        Some(tried) => tried.rotate_right(1),
        // An attached runtime was taken as it was.
        None => spec.hardware.extend(session.runtime.iter().map(|it| it.hardware.clone())),
    }
    spec
}
