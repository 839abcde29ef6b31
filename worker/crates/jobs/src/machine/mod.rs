//! A job's state machine. It is pure: the caller reads the [`Facts`], stores
//! what [`advance`] makes of them, does the [`Action`] that [`next`] names, and
//! stores what [`record`] makes of its outcome.
//!
//! So each step is stored before it acts. Every action can be dropped at any
//! point and done again, which is all that a crash amounts to.

mod actions;
mod facts;
mod restarts;
mod stages;

pub use actions::{Action, ActionResult, Next, next, record};
pub use facts::{Facts, Process, Runtime, StartFailure};
pub use restarts::{falls_back, is_restart, stop_at, was_refused_checkpoint};
pub use stages::{admit, advance, deadline, give_up_at, time_used};
