//! Every way that a reload or rollback is refused, each with its cause and what to do next.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::sources::cargo::Failure;
use crate::worker::{Flaw, Rejection};

const FIX: &str = "Fix the worker's sources and reload again.";

#[derive(Clone, Debug)]
pub struct Refusal {
    pub cause: &'static str,
    pub message: String,
    pub hint: &'static str,
    /// Extra fields for the error result, as a JSON object, or null.
    details: Box<Value>,
}

impl Refusal {
    pub fn disabled(value: &str) -> Self {
        let hint = "Ask the user to unset it and restart the client.";
        Self::new("disabled", format!("COLAB_MCP_HOT_RELOAD is {value:?}"), hint)
    }

    pub fn busy(action: &str) -> Self {
        let message = format!("a {action} with other arguments is in progress");
        Self::new("busy", message, "Repeat that call to wait for it, then make this one again.")
    }

    pub fn no_sources() -> Self {
        let message = "this copy has no checkout, so there is no fingerprint to compare";
        Self::new("no_source_root", message, "Pass `source_root`, a git clone of colab-mcp.")
    }

    pub fn foreign_root(root: &Path, problem: &str) -> Self {
        let hint = "Pass the top folder of a full git clone of colab-mcp.";
        Self::new("foreign_source_root", format!("source_root {} {problem}", root.display()), hint)
    }

    pub fn unreadable_sources(error: &dyn Display) -> Self {
        let hint = "Correct the checkout, or pass another as `source_root`.";
        Self::new("unreadable_sources", format!("cannot read the sources: {error}"), hint)
    }

    pub fn stale_fingerprint(expected: &str, available: &str) -> Self {
        let message = format!("the sources' fingerprint is {available}, not {expected}");
        let hint =
            "The sources changed since you looked. Review them, then pass the new fingerprint.";
        Self::new("stale_fingerprint", message, hint)
            .with(json!({"available_source_fingerprint": available}))
    }

    pub fn sources_changed() -> Self {
        let message = "the sources were edited during the build";
        Self::new("sources_changed", message, "Finish editing, then reload again.")
    }

    pub fn build_hung(limit: Duration) -> Self {
        let message = format!("cargo did not finish within {} s", limit.as_secs());
        Self::new("build_failed", message, "See whether another cargo holds the target directory.")
    }

    pub fn not_stored(error: &dyn Display) -> Self {
        let message = format!("cannot copy the new binary into the state directory: {error}");
        Self::new("not_stored", message, "Make room there, or correct COLAB_MCP_STATE_DIR.")
    }

    pub fn nothing_to_roll_back() -> Self {
        let message = "no other build has served on this connection";
        Self::new("no_previous_build", message, "Restore the earlier sources and reload.")
    }

    pub fn client_left() -> Self {
        let message = "the client's input ended before the switch";
        Self::new("client_left", message, "Reload again on a new connection.")
    }

    pub fn details(&self) -> Map<String, Value> {
        self.details.as_object().cloned().unwrap_or_default()
    }

    fn new(cause: &'static str, message: impl Into<String>, hint: &'static str) -> Self {
        Self { cause, message: message.into(), hint, details: Box::default() }
    }

    fn with(self, details: Value) -> Self {
        Self { details: Box::new(details), ..self }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoCargo => Self::new(
                "cargo_missing",
                "cargo is neither on the server's PATH nor in its cargo home",
                "Install Rust, or add cargo's folder to the server's PATH and restart the client.",
            ),
            Failure::Io(error) => {
                let hint = "Check that `cargo build` works in the checkout.";
                Self::new("build_failed", format!("cannot run cargo: {error}"), hint)
            }
            Failure::Compiler { errors, total } => {
                let plural = if total == 1 { "" } else { "s" };
                let omitted = total - errors.len();
                Self::new(
                    "build_failed",
                    format!("the worker does not compile: {total} error{plural}"),
                    FIX,
                )
                .with(json!({"compiler_errors": errors, "compiler_errors_omitted": omitted}))
            }
            Failure::Cargo(output) => {
                Self::new("build_failed", "cargo failed; see `cargo_output`", FIX)
                    .with(json!({"cargo_output": output}))
            }
        }
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        let (cause, hint) = match rejection.flaw {
            Flaw::Missing | Flaw::NotStarted => (
                "candidate_not_started",
                "Reload with a checkout as `source_root`, or install colab-mcp again.",
            ),
            Flaw::Exited => ("candidate_exited", FIX),
            Flaw::Hung => ("candidate_hung", FIX),
            Flaw::Garbage => ("candidate_wrote_garbage", FIX),
            Flaw::Protocol => (
                "protocol_mismatch",
                "Build both binaries, then ask the user to restart the client.",
            ),
            Flaw::Tools => ("bad_tool_list", FIX),
            Flaw::Unhealthy => ("candidate_unhealthy", FIX),
        };
        let details = rejection.stderr.map(|stderr| json!({"worker_stderr": stderr}));
        Self::new(cause, rejection.message, hint).with(details.unwrap_or_default())
    }
}
