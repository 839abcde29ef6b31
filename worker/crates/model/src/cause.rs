//! Why a run or a job ended, when its own code did not simply finish or fail.

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// Why a run ended abnormally. Stored and shown as the variant's name in `snake_case`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The run is known not to have started, so sending it again is safe.
    NeverStarted,
    /// The run's program could not be started, or its kernel could not be prepared for it.
    LaunchFailed,
    /// The runtime's disk refused a write that the run needed.
    RuntimeIoFailed,

    /// The process died of a fault such as SIGSEGV.
    Crashed,
    /// The process died of a signal that no tool sent.
    Killed,
    OutOfMemory,
    /// The process's supervisor (keeper) or its state file is gone. The process may still be
    /// running.
    ProcessStateLost,

    /// The process that drives the kernel (its keeper) died. The cell may have finished, or may
    /// still be running.
    KeeperDied,
    KernelDied,
    /// A cell told the kernel to exit.
    KernelExited,
    KernelRestarted,
    KernelShutDown,
    KernelUnreachable,
    /// The kernel finished a cell without sending a reply that says whether it succeeded.
    NoReply,

    SessionStopped,
    /// The provider no longer has the runtime.
    RuntimeLost,
    /// The runtime reached its provider's time limit, or was about to.
    Walltime,
    /// Another machine answers at the runtime's address.
    RuntimeReplaced,
    /// The run's record in the store is damaged.
    RecordUnreadable,

    /// An export was skipped, as its process's exit code was not in the rule's `exit_codes`.
    ExitCodeNotMatched,

    /// The job was cancelled.
    Cancelled,
    /// The job used up its `max_hours` of runtime.
    MaxHours,
    /// The job waited too long for a runtime.
    NoRuntime,
    /// The job's packages could not be installed, or one of its set-up commands failed.
    SetupFailed,
    /// The job had a runtime, but could not be prepared on it.
    StartFailed,
    /// The job's program succeeded, but its results could not all be downloaded.
    ResultsNotDelivered,

    /// Any other cause: a provider's reason for a lost runtime, an error code, or a value from a
    /// newer version. Build it with [`Cause::from_word`], which maps known names to their variants.
    #[serde(untagged)]
    #[schemars(skip)]
    Other(String),
}

impl Cause {
    pub fn from_word(word: &str) -> Self {
        let deserializer: StrDeserializer<'_, Error> = word.into_deserializer();
        Self::deserialize(deserializer).unwrap_or_else(|_| Self::Other(word.to_owned()))
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn known_and_unknown_words_are_stored_as_they_were_read() {
        let unknown = Cause::Other("preemption".to_owned());
        for (word, cause) in [("kernel_shut_down", Cause::KernelShutDown), ("preemption", unknown)]
        {
            assert_eq!(serde_json::from_value::<Cause>(json!(word)).unwrap(), cause);
            assert_eq!(Cause::from_word(word), cause);
            assert_eq!(json!(cause), word);
            assert_eq!(cause.to_string(), word);
        }
    }
}
