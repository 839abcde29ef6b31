//! A session as it is stored: one flat record, which workers of every version read and write.
//!
//! Its fields keep their names and meanings. A new one needs `#[serde(default)]`.

use std::path::PathBuf;
use std::time::Duration;

use base::time::Timestamp;
use base::{Code, Error};
use serde::{Deserialize, Serialize};

use crate::{
    Allocation, Gone, HeldStop, Hold, IssuedLease, Keep, KeepAliveHealth, Loss, MachineInfo, Owner,
    Ownership, Phase, Refusal, Rescue, RunId, Runtime, Session, SessionId, SessionSpec,
    SessionState, Start, Stop, Trigger,
};

#[derive(Serialize, Deserialize)]
pub(super) struct SessionRow {
    id: SessionId,
    name: String,
    provider: String,
    owner: Owner,
    project: String,
    #[serde(rename = "wish")]
    spec: SessionSpec,
    phase: Phase,
    step: String,
    refusals: Vec<Refusal>,
    failure: Option<Error>,
    reported: bool,
    runtime: Option<Runtime>,
    units_per_hour: Option<f64>,
    control_kernel: Option<String>,
    default_kernel: Option<String>,
    root: Option<String>,
    python: Option<String>,
    installer: Vec<String>,
    created_at: Timestamp,
    #[serde(default)]
    allocated_at: Option<Timestamp>,
    ready_at: Option<Timestamp>,
    used_at: Timestamp,
    gone_at: Option<Timestamp>,
    #[serde(default)]
    loss: Option<Loss>,
    #[serde(default)]
    job: Option<RunId>,
    #[serde(default, rename = "inheritance")]
    imported: Option<String>,
    replaced_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    end_reason: Option<String>,
    force_stop: bool,
    held: Option<Error>,
    #[serde(default)]
    hold: Option<Hold>,
    #[serde(default)]
    trigger: Trigger,
    #[serde(default)]
    keep: Keep,
    #[serde(default)]
    is_last_try: bool,
    #[serde(default)]
    idle_limit_after_stop: Option<Duration>,
    #[serde(default)]
    baseline: Option<i64>,
    #[serde(default)]
    save_dir: Option<PathBuf>,
    #[serde(default)]
    rescue: Rescue,
    #[serde(default)]
    background: Option<String>,
    spare_runtime: bool,
    was_active: bool,
    keepalive: KeepAliveHealth,
    lease_issued_at: Option<Timestamp>,
    lease_expires_at: Option<Timestamp>,
}

impl TryFrom<SessionRow> for Session {
    type Error = &'static str;

    fn try_from(mut row: SessionRow) -> Result<Self, Self::Error> {
        let ownership = row.take_ownership();
        let state = row.take_state().ok_or("its phase needs a runtime, and it has none")?;
        Ok(Self {
            id: row.id,
            name: row.name,
            provider: row.provider,
            account: row.owner,
            project: row.project,
            spec: row.spec,
            job: row.job,
            ownership,
            state,
            step: row.step,
            start: Start {
                refusals: row.refusals,
                ready_at: row.ready_at,
                is_reported: row.reported,
            },
            created_at: row.created_at,
            used_at: row.used_at,
            idle_limit_after_stop: row.idle_limit_after_stop,
            save_dir: row.save_dir,
            rescue: row.rescue,
            keepalive: row.keepalive,
        })
    }
}

impl SessionRow {
    fn take_ownership(&mut self) -> Ownership {
        if self.runtime.as_ref().is_some_and(|runtime| runtime.traits.borrowed) {
            Ownership::Borrowed
        } else if self.spec.attach.is_some() || self.spare_runtime {
            Ownership::Attached { is_spared: self.spare_runtime }
        } else if let Some(stage) = self.imported.take() {
            Ownership::Imported { stage }
        } else {
            Ownership::Allocated
        }
    }

    fn take_state(&mut self) -> Option<SessionState> {
        let allocation = self.take_allocation();
        Some(match self.phase {
            Phase::Allocating => SessionState::Allocating,
            Phase::Connecting => SessionState::Connecting(allocation?),
            Phase::SettingUp => SessionState::SettingUp(allocation?),
            Phase::Ready => SessionState::Ready { allocation: allocation?, held: self.take_held() },
            Phase::Saving => SessionState::Saving { allocation, stop: self.take_stop() },
            Phase::Stopping => SessionState::Stopping { allocation, stop: self.take_stop() },
            Phase::Ended => SessionState::Ended {
                allocation,
                stop: self.take_stop(),
                at: self.ended_at.unwrap_or(self.used_at),
                was_active: self.was_active,
            },
        })
    }

    fn take_allocation(&mut self) -> Option<Allocation> {
        let installer = std::mem::take(&mut self.installer);
        let machine = self.root.take().zip(self.python.take());
        let lease = self.lease_issued_at.zip(self.lease_expires_at);
        Some(Allocation {
            runtime: self.runtime.take()?,
            allocated_at: self.allocated_at,
            units_per_hour: self.units_per_hour,
            control_kernel: self.control_kernel.take(),
            default_kernel: self.default_kernel.take(),
            machine: machine.map(|(root, python)| MachineInfo { root, python, installer }),
            baseline: self.baseline,
            busy_program: self.background.take(),
            last_lease: lease.map(|(issued_at, expires_at)| IssuedLease { issued_at, expires_at }),
            gone: self.gone_at.map(|at| Gone { at, loss: self.loss.take() }),
            replaced_at: self.replaced_at,
        })
    }

    fn take_held(&mut self) -> Option<HeldStop> {
        match (self.held.take(), self.hold.take()) {
            (None, None) => None,
            (Some(why), hold) => Some(HeldStop { why, hold }),
            // An older worker that begins a stop clears `held` but leaves `hold`, which it does not
            // know, so supply a generic reason.
            (None, hold) => Some(HeldStop {
                why: Error::new(Code::UnsavedFiles, "an earlier stop was held"),
                hold,
            }),
        }
    }

    fn take_stop(&mut self) -> Stop {
        Stop {
            reason: self.end_reason.take().unwrap_or_else(|| "it was stopped".to_owned()),
            trigger: self.trigger,
            keep: std::mem::take(&mut self.keep),
            is_forced: self.force_stop,
            is_last_try: self.is_last_try,
            earlier_try: self.take_held(),
            start_failure: self.failure.take(),
        }
    }
}

impl From<Session> for SessionRow {
    fn from(session: Session) -> Self {
        let (allocation, machine, stop) = (session.allocation(), session.machine(), session.stop());
        let lease = allocation.and_then(|it| it.last_lease);
        Self {
            phase: session.phase(),
            ended_at: session.ended_at(),
            was_active: session.ended_while_active(),

            runtime: session.runtime().cloned(),
            allocated_at: allocation.and_then(|it| it.allocated_at),
            units_per_hour: session.units_per_hour(),
            control_kernel: session.control_kernel().cloned(),
            default_kernel: session.default_kernel().cloned(),
            root: machine.map(|it| it.root.clone()),
            python: machine.map(|it| it.python.clone()),
            installer: machine.map_or_else(Vec::new, |it| it.installer.clone()),
            baseline: allocation.and_then(|it| it.baseline),
            background: session.busy_program().map(str::to_owned),
            lease_issued_at: lease.map(|it| it.issued_at),
            lease_expires_at: lease.map(|it| it.expires_at),
            gone_at: allocation.and_then(|it| Some(it.gone.as_ref()?.at)),
            loss: session.loss().cloned(),
            replaced_at: allocation.and_then(|it| it.replaced_at),

            end_reason: stop.map(|it| it.reason.clone()),
            trigger: stop.map_or(Trigger::Request, |it| it.trigger),
            keep: stop.map_or(Keep::AllIfSmall, |it| it.keep.clone()),
            force_stop: stop.is_some_and(|it| it.is_forced),
            is_last_try: stop.is_some_and(|it| it.is_last_try),
            failure: session.start_failure().cloned(),
            held: session.held_stop().map(|it| it.why.clone()),
            hold: session.hold().cloned(),

            spare_runtime: session.ownership == Ownership::Attached { is_spared: true },
            imported: match session.ownership {
                Ownership::Imported { stage } => Some(stage),
                _ => None,
            },

            id: session.id,
            name: session.name,
            provider: session.provider,
            owner: session.account,
            project: session.project,
            spec: session.spec,
            job: session.job,
            step: session.step,
            refusals: session.start.refusals,
            ready_at: session.start.ready_at,
            reported: session.start.is_reported,
            created_at: session.created_at,
            used_at: session.used_at,
            idle_limit_after_stop: session.idle_limit_after_stop,
            save_dir: session.save_dir,
            rescue: session.rescue,
            keepalive: session.keepalive,
        }
    }
}
