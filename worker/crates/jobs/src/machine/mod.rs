//! A job's state machine. It does no I/O: the caller reads the [`Facts`], applies [`advance`] and
//! stores the job, performs the [`Action`] that [`next`] returns, then applies [`record`] to the
//! result and stores the job again.
//!
//! So each step is stored before it acts. Every action can be interrupted at any point and done
//! again, which makes a crash safe.

mod actions;
mod alerts;
mod facts;
mod restarts;
mod stages;

pub use actions::{Action, ActionResult, Next, next, record};
pub use alerts::{Symptoms, heed};
pub use facts::{Facts, Process, Runtime, StartFailure};
pub use restarts::{falls_back, is_restart, stop_at, was_refused_checkpoint};
pub use stages::{admit, advance, deadline, give_up_at, time_used};
