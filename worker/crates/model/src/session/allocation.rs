//! A session's runtime, and what we have learnt about it.

use base::time::{self, Timestamp};

use crate::{Loss, Runtime, Session, Traits};

#[derive(Clone, Debug)]
pub struct Allocation {
    pub runtime: Runtime,
    /// When the provider handed the runtime over. Earlier versions did not record it.
    pub allocated_at: Option<Timestamp>,
    pub units_per_hour: Option<f64>,
    pub control_kernel: Option<String>,
    pub default_kernel: Option<String>,
    /// Details of the machine. Set once the agent on it has answered.
    pub machine: Option<MachineInfo>,
    /// When the set-up ended, in nanoseconds by the clock of the runtime's disk. Files changed
    /// after this time count as the user's work. Unset if there was no set-up.
    pub baseline: Option<i64>,
    /// The program, not started by any run, that was busy on the runtime at the last check.
    pub busy_program: Option<String>,
    pub last_lease: Option<IssuedLease>,
    pub gone: Option<Gone>,
    /// When another machine was first found at the runtime's address.
    pub replaced_at: Option<Timestamp>,
}

/// What the agent reported about its machine.
#[derive(Clone, Debug)]
pub struct MachineInfo {
    /// The real path behind `/content`.
    pub root: String,
    pub python: String,
    /// The argv prefix that installs packages for `python`.
    pub installer: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct IssuedLease {
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

/// Records that the provider no longer lists a runtime.
#[derive(Clone, Debug)]
pub struct Gone {
    /// When the runtime was first found missing from the provider's list.
    pub at: Timestamp,
    /// Why the runtime was lost, if the provider can tell.
    pub loss: Option<Loss>,
}

impl Allocation {
    pub fn new(runtime: Runtime, units_per_hour: Option<f64>) -> Self {
        Self {
            runtime,
            allocated_at: Some(time::now()),
            units_per_hour,
            control_kernel: None,
            default_kernel: None,
            machine: None,
            baseline: None,
            busy_program: None,
            last_lease: None,
            gone: None,
            replaced_at: None,
        }
    }

    /// Records that the provider no longer lists the runtime. The first time and cause are kept.
    pub fn mark_gone(&mut self, loss: Option<Loss>) {
        let gone = self.gone.get_or_insert_with(|| Gone { at: time::now(), loss: None });
        if gone.loss.is_none() {
            gone.loss = loss;
        }
    }
}

/// Accessors for the session's allocation that also work when it has no runtime.
impl Session {
    pub fn runtime(&self) -> Option<&Runtime> {
        Some(&self.allocation()?.runtime)
    }

    pub fn endpoint(&self) -> Option<&str> {
        Some(&self.runtime()?.endpoint)
    }

    pub fn traits(&self) -> Traits {
        self.runtime().map(|runtime| runtime.traits.clone()).unwrap_or_default()
    }

    pub fn units_per_hour(&self) -> Option<f64> {
        self.allocation()?.units_per_hour
    }

    pub fn control_kernel(&self) -> Option<&String> {
        self.allocation()?.control_kernel.as_ref()
    }

    pub fn default_kernel(&self) -> Option<&String> {
        self.allocation()?.default_kernel.as_ref()
    }

    pub fn machine(&self) -> Option<&MachineInfo> {
        self.allocation()?.machine.as_ref()
    }

    /// The real path behind `/content`.
    pub fn root(&self) -> Option<&str> {
        Some(&self.machine()?.root)
    }

    pub fn busy_program(&self) -> Option<&str> {
        self.allocation()?.busy_program.as_deref()
    }

    /// Whether the session had a runtime that its provider no longer lists.
    pub fn is_gone(&self) -> bool {
        self.allocation().is_some_and(|allocation| allocation.gone.is_some())
    }

    pub fn loss(&self) -> Option<&Loss> {
        self.allocation()?.gone.as_ref()?.loss.as_ref()
    }

    pub fn is_replaced(&self) -> bool {
        self.allocation().is_some_and(|allocation| allocation.replaced_at.is_some())
    }

    /// Whether the machine that we set up is gone or has been replaced.
    pub fn is_lost(&self) -> bool {
        self.is_gone() || self.is_replaced()
    }
}
