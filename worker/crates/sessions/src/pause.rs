//! Pausing a session: it is stopped, and a record of how to start it again is stored.

use std::path::PathBuf;

use base::{Code, Error, Result};
use model::notebook::Pause;
use model::{Phase, Run, Session, SessionSpec};
use store::Durability;

use crate::Sessions;

impl Sessions {
    /// Stores a pause. Call it before stopping the session, so that a crash cannot leave the
    /// session stopped with no record of how to resume it.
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
                if last.session_id == session.id && session.phase() > Phase::Ready {
                    // Keep the earlier pause's data, as a stopped session has lost its open runs
                    // and token.
                    pause = Pause { notebook_path: pause.notebook_path, ..last.clone() };
                }
                tables.delete(&last)?;
            }
            tables.insert(&pause).map(|()| pause)
        })
    }

    /// Lists the pauses, each with the session that it stopped. Omits a pause whose session is
    /// still live because its stop was postponed.
    pub fn pauses(&self) -> Result<Vec<(Pause, Session)>> {
        let mut pauses = Vec::new();
        for mut pause in self.store.read(|tables| tables.pauses())? {
            // The call that resumed the notebook may have died before it set `is_over`.
            let run = self.requested_run(pause.request_id.as_deref())?;
            pause.is_over |= run
                .is_some_and(|run| pause.resumed_as.as_ref().is_some_and(|id| run.executes_on(id)));
            let stopped = self.get(&pause.session_id)?;
            pauses.extend((stopped.phase() > Phase::Ready).then_some((pause, stopped)));
        }
        Ok(pauses)
    }

    pub fn requested_run(&self, request_id: Option<&str>) -> Result<Option<Run>> {
        let Some(id) = request_id else { return Ok(None) };
        self.store.read(|tables| tables.run_by_request(id))
    }

    /// Returns the pause of this name, the session that it stopped, and the resumed session if that
    /// is still alive.
    pub fn paused(&self, name: &str) -> Result<(Pause, Session, Option<Session>)> {
        let not_paused = || Error::new(Code::NotPaused, format!("session `{name}` is not paused"));
        let found = self.pauses()?.into_iter().find(|(pause, _)| pause.name == name);
        let (pause, stopped) = found.ok_or_else(not_paused)?;
        let resumed = pause.resumed_as.as_ref().map(|id| self.get(id)).transpose()?;
        let resumed = resumed.filter(|it| it.phase() <= Phase::Ready && !it.is_gone());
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

    /// Replaces the stored pause with `new`, or deletes it if `new` is `None`. Does nothing if it
    /// was already deleted, or replaced by the pause of a later session.
    pub fn replace_pause(&self, pause: &Pause, new: Option<&Pause>) -> Result<()> {
        self.store.write(Durability::Synced, |tables| {
            let stored = tables.get::<Pause>(&pause.name)?;
            match (stored.filter(|it| it.session_id == pause.session_id), new) {
                (None, _) => Ok(()),
                (Some(stored), None) => tables.delete(&stored),
                (Some(_), Some(new)) => tables
                    .update(pause.name.as_str(), |it: &mut Pause| it.clone_from(new))
                    .map(drop),
            }
        })
    }
}

/// The spec for resuming a session, with the hardware that it was given tried first.
fn same_again(session: &Session) -> SessionSpec {
    let mut spec = SessionSpec { attach: None, ..session.spec.clone() };
    match spec.hardware.get_mut(..=session.start.refusals.len()) {
        Some(tried) => tried.rotate_right(1),
        // An attached session asked for no hardware, so ask for what its runtime had.
        None => spec.hardware.extend(session.runtime().map(|it| it.hardware.clone())),
    }
    spec
}
