//! A session, and what was asked of it.

use std::path::PathBuf;
use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::{
    AllocationRequest, Hardware, Hold, Keep, Loss, Options, Owner, Rescue, RunId, Runtime,
    SessionId, Traits, Trigger,
};

/// A named runtime, from the request for it to its release. Ended sessions stay in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub name: String,
    pub provider: String,
    pub owner: Owner,
    /// The folder that the server ran in.
    pub project: String,
    #[serde(rename = "wish")]
    pub spec: SessionSpec,
    pub phase: Phase,
    /// What a start is doing now, for whoever waits.
    pub step: String,
    /// The provider's refusals so far, in the order of `spec.hardware`.
    pub refusals: Vec<Refusal>,
    /// Why the start did not succeed.
    pub failure: Option<Error>,
    /// A caller has been told how the start ended, so a repeat is a new request.
    pub reported: bool,
    pub runtime: Option<Runtime>,
    pub units_per_hour: Option<f64>,
    pub control_kernel: Option<String>,
    pub default_kernel: Option<String>,
    /// The real path behind `/content`.
    pub root: Option<String>,
    pub python: Option<String>,
    /// The start of a command that installs packages for that Python.
    pub installer: Vec<String>,
    pub created_at: Timestamp,
    /// When the provider handed its runtime over.
    #[serde(default)]
    pub allocated_at: Option<Timestamp>,
    pub ready_at: Option<Timestamp>,
    /// When the session was last used. Kept current only if it has an idle limit or a hold.
    pub used_at: Timestamp,
    /// When the owner's listing first lacked the runtime.
    pub gone_at: Option<Timestamp>,
    /// Why the runtime was lost, if the provider can tell.
    #[serde(default)]
    pub loss: Option<Loss>,
    /// The id of the job that this session is an attempt of. Only that job starts and stops it.
    #[serde(default)]
    pub job: Option<RunId>,
    /// Set in a stored session that was taken over from the Python colab-mcp. Its runtime holds
    /// files from before it was ours.
    #[serde(default, rename = "inheritance")]
    pub imported: Option<String>,
    pub replaced_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub end_reason: Option<String>,
    /// The stop is to go ahead even if not everything can be brought home.
    pub force_stop: bool,
    /// Why the last stop held the runtime.
    pub held: Option<Error>,
    /// When that stop is tried again.
    #[serde(default)]
    pub hold: Option<Hold>,
    /// What began the stop that is under way, and which unsaved files it is to bring home.
    #[serde(default)]
    pub trigger: Trigger,
    #[serde(default)]
    pub keep: Keep,
    /// The stop was already held once with no caller present, so this try releases the runtime even
    /// if files are left behind.
    #[serde(default)]
    pub is_last_try: bool,
    /// Set once a caller has gone on using a runtime whose stop was held.
    #[serde(default)]
    pub idle_limit_after_stop: Option<Duration>,
    /// When the set-up ended, in nanoseconds by the clock of the runtime's disk. Files changed
    /// after this time count as the user's work. Unset if there was no set-up.
    #[serde(default)]
    pub baseline: Option<i64>,
    /// The save directory of the process that started the session or last asked to stop it. It is
    /// stored because the process that does the saving may run in another project.
    #[serde(default)]
    pub save_dir: Option<PathBuf>,
    #[serde(default)]
    pub rescue: Rescue,
    /// The program that was busy outside any run when we last looked.
    #[serde(default)]
    pub background: Option<String>,
    /// Stopping must leave the runtime itself alone, also when a held stop is tried again.
    pub spare_runtime: bool,
    /// The runtime was still there when the session ended.
    pub was_active: bool,
    pub keepalive: KeepAliveHealth,
    pub lease_issued_at: Option<Timestamp>,
    pub lease_expires_at: Option<Timestamp>,
}

/// What the caller asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionSpec {
    /// The acceptable kinds of hardware, to be tried in order.
    pub hardware: Vec<Hardware>,
    /// The endpoint of a runtime that someone else allocated.
    pub attach: Option<String>,
    pub root: Option<PathBuf>,
    /// The default folder of syncs, commands and cells, from `/content`.
    #[serde(default)]
    pub workdir: Option<String>,
    pub packages: Vec<String>,
    pub setup: Vec<Vec<String>>,
    /// The names of the secrets that the set-up is given.
    pub secrets: Vec<String>,
    pub idle_limit: Option<Duration>,
    /// `max_hours`. It is left out when unset, as a stored job's digest covers this record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_time: Option<Duration>,
    #[serde(default)]
    pub options: Options,
}

impl SessionSpec {
    /// What a provider is asked, for one of the kinds of hardware.
    pub fn request(&self, session: &str, project: &str, hardware: &Hardware) -> AllocationRequest {
        AllocationRequest {
            session: session.to_owned(),
            hardware: hardware.clone(),
            root: self.root.clone(),
            project: project.into(),
            options: self.options.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Allocating,
    Connecting,
    SettingUp,
    Ready,
    /// A stop is bringing everything home. If it cannot, the session is ready again.
    Saving,
    Stopping,
    Ended,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub accelerator: String,
    pub code: Code,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeepAliveHealth {
    pub tried_at: Option<Timestamp>,
    pub succeeded_at: Option<Timestamp>,
    pub error: Option<String>,
    /// Failures in a row.
    pub failures: u32,
    /// The time between pings, for the process that sent the last one.
    #[serde(default)]
    pub interval: Option<Duration>,
}

impl Session {
    pub fn new(
        name: String,
        provider: String,
        owner: Owner,
        project: String,
        spec: SessionSpec,
    ) -> Self {
        let now = time::now();
        Self {
            id: SessionId::random(),
            name,
            provider,
            owner,
            project,
            spec,
            phase: Phase::Allocating,
            step: "asking for a runtime".to_owned(),
            refusals: Vec::new(),
            failure: None,
            reported: false,
            runtime: None,
            units_per_hour: None,
            control_kernel: None,
            default_kernel: None,
            root: None,
            python: None,
            installer: Vec::new(),
            created_at: now,
            allocated_at: None,
            ready_at: None,
            used_at: now,
            gone_at: None,
            loss: None,
            job: None,
            imported: None,
            replaced_at: None,
            ended_at: None,
            end_reason: None,
            force_stop: false,
            held: None,
            hold: None,
            trigger: Trigger::Request,
            keep: Keep::AllIfSmall,
            is_last_try: false,
            idle_limit_after_stop: None,
            baseline: None,
            save_dir: None,
            rescue: Rescue::default(),
            background: None,
            spare_runtime: false,
            was_active: false,
            keepalive: KeepAliveHealth::default(),
            lease_issued_at: None,
            lease_expires_at: None,
        }
    }

    pub fn endpoint(&self) -> Option<&str> {
        self.runtime.as_ref().map(|runtime| runtime.endpoint.as_str())
    }

    /// Whether the session's machine has yet to be marked with our fingerprint.
    pub fn is_unclaimed(&self) -> bool {
        self.phase == Phase::Connecting
    }

    pub fn traits(&self) -> Traits {
        self.runtime.as_ref().map(|runtime| runtime.traits.clone()).unwrap_or_default()
    }

    /// Drops the server's token, which a session that has ended has no more use for.
    pub fn forget_token(&mut self) {
        self.runtime.iter_mut().for_each(|runtime| runtime.server.access.forget());
    }

    /// Whether the stop that is under way would destroy files that work may have written.
    pub fn has_files_at_stake(&self) -> bool {
        self.loses_disk()
            && !self.spare_runtime
            && self.ready_at.is_some()
            && self.gone_at.is_none()
            && self.replaced_at.is_none()
            && self.keep != Keep::NoneLeft
    }

    /// Begins a stop. If one is already under way it keeps its choice of files, unless `keep` names
    /// files explicitly.
    pub fn begin_stop(&mut self, reason: &str, force: bool, keep: Keep) {
        if self.phase <= Phase::Ready {
            // A stop cannot put off a release for `max_hours` by being held again.
            let is_overdue = self.deadline().is_some_and(|at| at <= time::now());
            let hold = self.hold.take();
            self.hold = hold.filter(|hold| is_overdue && hold.trigger == Trigger::MaxHours);
            (self.trigger, self.is_last_try, self.keep) = (Trigger::Request, false, keep);
        } else if self.phase == Phase::Saving && matches!(keep, Keep::Matching(_)) {
            self.keep = keep;
        }
        // Leave an attached runtime running if it never became ready: its owner's files have not
        // been surveyed yet.
        self.spare_runtime |= self.phase < Phase::Ready && self.spec.attach.is_some() && !force;
        // Stopping an unfinished start is always forced, as there is no ready state to return to.
        self.force_stop |= force || self.phase < Phase::Ready;
        self.held = None;
        self.end_reason.get_or_insert_with(|| reason.to_owned());
        self.advance(Phase::Saving, "bringing logs and results home");
    }

    /// Calls off a stop that could not bring everything home, until `hold` ends.
    pub fn hold(&mut self, why: Error, hold: Hold) {
        (self.phase, self.held, self.end_reason) = (Phase::Ready, Some(why), None);
        self.hold = Some(hold);
    }

    /// Moves on to `phase`, unless the session is already past it.
    pub fn advance(&mut self, phase: Phase, step: &str) {
        if self.phase < phase {
            self.phase = phase;
            step.clone_into(&mut self.step);
        }
    }
}

/// The session, if there is any point in trying to reach its runtime.
pub fn usable(session: Session) -> Result<Session> {
    let name = &session.name;
    let error = if session.phase == Phase::Ended {
        Error::new(Code::AssignmentGone, format!("session `{name}` has been stopped"))
    } else if let Some(loss) = &session.loss {
        let message = format!("the runtime of `{name}` is gone: {}", loss.message);
        Error::new(Code::AssignmentGone, message)
            .with("cause", &loss.cause)
            .with("log_tail", &loss.log_tail)
    } else if session.gone_at.is_some() {
        let message = format!("the runtime of `{name}` is gone: its provider no longer lists it");
        Error::new(Code::AssignmentGone, message)
    } else if session.replaced_at.is_some() {
        let message = format!("the machine behind `{name}` is no longer the one that we set up");
        Error::new(Code::RuntimeReplaced, message).with("probable_cause", "runtime_recycled")
    } else {
        return Ok(session);
    };
    Err(error.with("session", name))
}
