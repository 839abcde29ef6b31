//! Starts a session: stores a new one, or finds the existing one if the request is a repeat.

use std::sync::Arc;
use std::time::Duration;

use base::{Code, Error, Result, settings, time};
use model::{Keep, Phase, Session, SessionId, SessionSpec};
use providers::Provider;
use store::Durability;

use super::{Lifecycle, StopRequest};
use crate::Sessions;

/// How long a session's failure to start is kept for a repeated request, if no caller has seen it.
const FAILURE_KEPT: Duration = Duration::from_secs(600);
/// How many earlier sessions of the same name to search for a set-up to reuse.
const HISTORY: u32 = 20;
const RENTED_IDLE_MINUTES: f64 = 60.0;

pub struct StartRequest {
    pub name: String,
    pub provider: String,
    pub spec: SessionSpec,
    /// The caller gave no set-up, so reuse the set-up of the last session with this name.
    pub recall_setup: bool,
}

impl Sessions {
    /// The idle limit of a runtime that we allocate, if the caller names none.
    pub fn default_idle_minutes(&self, provider: &dyn Provider) -> Option<f64> {
        self.settings
            .idle_minutes
            .or(provider.facts().rents_runtimes.then_some(RENTED_IDLE_MINUTES))
    }

    /// Whether a session's runtime costs money while it is held, or a share of a cluster's time.
    pub fn is_billed(&self, session: &Session) -> bool {
        let is_rented = self.provider(&session.provider).is_ok_and(|it| it.facts().rents_runtimes);
        is_rented || session.traits().ends_at.is_some()
    }

    /// The last session of the same name and project, if its runtime was lost or a limit ended it.
    pub fn lost_predecessor(&self, session: &Session) -> Result<Option<Session>> {
        let history = self.store.read(|it| it.sessions_named(&session.name, HISTORY))?;
        let mut earlier = history.into_iter().filter(|it| it.id != session.id);
        let last = earlier.find(|it| it.start.ready_at.is_some() && it.project == session.project);
        let has_expired = |it: &Session| it.stop().is_some_and(|stop| stop.keep == Keep::WhatFits);
        Ok(last.filter(|last| last.is_lost() || has_expired(last)))
    }
}

impl Lifecycle {
    /// Stores the new session, or finds the one that the request repeats. No runtime is allocated
    /// yet; pass the session's id to [`Lifecycle::started`] for that.
    pub async fn begin_start(self: &Arc<Self>, request: StartRequest) -> Result<Session> {
        let StartRequest { name, provider: provider_name, mut spec, recall_setup } = request;
        let provider = self.sessions.provider(&provider_name)?;
        for hardware in &spec.hardware {
            let request = spec.request(&name, &self.sessions.project, hardware);
            providers::check_request(provider.as_ref(), &request)?;
        }
        if let Some(session) = self.to_readdress(&name, &provider_name, &spec)? {
            return self.sessions.readdress(&session, &spec.options).await;
        }
        let names_secrets = !spec.secrets.is_empty();
        let history = self.store.read(|tables| tables.sessions_named(&name, HISTORY))?;
        let worked_here =
            |it: &&Session| it.start.ready_at.is_some() && it.project == self.sessions.project;
        if let Some(last) = history.iter().find(worked_here).filter(|_| recall_setup) {
            spec.packages.clone_from(&last.spec.packages);
            spec.setup.clone_from(&last.spec.setup);
            spec.workdir = spec.workdir.or_else(|| last.spec.workdir.clone());
            if spec.secrets.is_empty() {
                spec.secrets.clone_from(&last.spec.secrets);
            }
        }
        if names_secrets && spec.packages.is_empty() && spec.setup.is_empty() {
            let message = "`secrets` is only for `packages` and `setup`, and there are none";
            return Err(Error::invalid(message).with_hint("Give it to each run that needs them."));
        }
        self.settings.secrets_named(&spec.secrets)?;
        let owner = provider.owner().await?;
        if let Some(last) = history.first().filter(|last| last.phase() == Phase::Ready) {
            // A name is free again once its runtime is gone, even if nobody had noticed the loss.
            if self.sessions.look_up(last).await.is_ok_and(|last| last.is_gone()) {
                self.stop(last, StopRequest::forced("its runtime was gone")).await?;
            }
        }

        let new = Session::new(name, provider_name, owner, self.sessions.project.clone(), spec);
        let new = Session { save_dir: Some(self.settings.save_dir.clone()), ..new };
        let session = self.store.write(Durability::Synced, |tables| {
            match tables.sessions_named(&new.name, 1)?.pop() {
                Some(last) if is_repeat(&last, &new) => Ok(last),
                Some(last) if last.phase() != Phase::Ended => Err(in_use(&last, &new)),
                _ => tables.insert(&new).map(|()| new),
            }
        })?;
        self.scheduler.wake();
        Ok(session)
    }

    /// If this request only gives an existing session a new address, returns that session.
    fn to_readdress(
        &self,
        name: &str,
        provider: &str,
        spec: &SessionSpec,
    ) -> Result<Option<Session>> {
        let has_machine = |it: &Session| matches!(it.phase(), Phase::SettingUp | Phase::Ready);
        let last = self.sessions.newest_named(name)?;
        let last = last.filter(|it| it.provider == provider && has_machine(it));
        let Some(last) = last else { return Ok(None) };
        if !self.sessions.gives_address(provider, &spec.options)? {
            return Ok(None);
        }
        let had = &last.spec;
        let idle_default = self.settings.idle_minutes.and_then(settings::idle_limit);
        let asks_no_more = (spec.packages.is_empty() || spec.packages == had.packages)
            && (spec.setup.is_empty() || spec.setup == had.setup)
            && (spec.workdir.is_none() || spec.workdir == had.workdir)
            && [None, had.max_time].contains(&spec.max_time)
            && [None, had.idle_limit, idle_default].contains(&spec.idle_limit);
        if asks_no_more {
            return Ok(Some(last));
        }
        let message = format!("session `{name}` exists, and only its `url` and `token` can change");
        Err(Error::new(Code::SessionExists, message).with("session", name))
    }

    /// Waits until the session is ready or has failed to start. Dropping the future ends only the
    /// wait.
    pub async fn started(self: &Arc<Self>, id: &SessionId) -> Result<Session> {
        let outcome = self.until_ready_or_ended(id).await;
        let session = self.sessions.update(id, Durability::Lazy, |session| {
            session.start.is_reported = session.phase() >= Phase::Ready;
        })?;
        let error = match (outcome, session.start_failure().cloned()) {
            (Ok(ready), _) if ready.phase() == Phase::Ready => return Ok(ready),
            (Ok(_), Some(failure)) => failure,
            (Ok(_), None) => Error::new(Code::AssignmentGone, "it was stopped before it was ready"),
            (Err(held), Some(failure)) => {
                failure.with("release_error", held.message()).with_hint(Code::ReleaseFailed.hint())
            }
            (Err(error), None) => error,
        };
        Err(error.with("session", session.name))
    }
}

/// Whether `new` is a repeat of the request that created `last`. A request counts as a repeat only
/// until some caller has been told whether `last` started.
fn is_repeat(last: &Session, new: &Session) -> bool {
    let failed_lately = last.start_failure().is_some()
        && last.ended_at().is_none_or(|ended_at| time::since(ended_at) < FAILURE_KEPT);
    let is_unreported = !last.start.is_reported && (last.phase() <= Phase::Ready || failed_lately);
    is_unreported && last.provider == new.provider && last.spec == new.spec
}

fn in_use(session: &Session, new: &Session) -> Error {
    let state = match session.phase() {
        Phase::Ready => "exists",
        Phase::Saving | Phase::Stopping => "is still being stopped",
        _ => "is being started with other arguments",
    };
    let is_same = session.provider == new.provider && session.spec == new.spec;
    Error::new(Code::SessionExists, format!("session `{}` {state}", session.name))
        .with("session", &session.name)
        .with("same_arguments", is_same)
}
