//! Why a run or a job ended, when that was not its own code.

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// Stored and shown as its name in `snake_case`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It is proven not to have started, so sending it again is safe.
    NeverStarted,
    /// Its program, or its kernel's preparation for it, could not be started.
    LaunchFailed,
    /// The runtime's disk refused a write that the run needed.
    RuntimeIoFailed,

    /// The process died of a fault such as SIGSEGV.
    Crashed,
    /// The process died of a signal that no tool sent.
    Killed,
    OutOfMemory,
    /// The process's keeper or its record is gone. The process itself may still be running.
    ProcessStateLost,

    /// The kernel's keeper died. The cell may have finished, or may still be running.
    KeeperDied,
    KernelDied,
    /// A cell told the kernel to exit.
    KernelExited,
    KernelRestarted,
    KernelShutDown,
    KernelUnreachable,
    /// The kernel finished a cell without saying how it went.
    NoReply,

    SessionStopped,
    /// The provider no longer has the runtime.
    RuntimeLost,
    /// The runtime reached its provider's time limit, or was about to.
    Walltime,
    /// Another machine answers at the runtime's address.
    RuntimeReplaced,
    /// Its record in the store is damaged.
    RecordUnreadable,

    /// An export was skipped, as its process's exit code was not one of its own.
    ExitCodeNotMatched,

    /// The job was cancelled.
    Cancelled,
    /// The job held runtimes for as long as it may.
    MaxHours,
    /// The job waited too long for a runtime.
    NoRuntime,
    /// The job's packages could not be installed, or one of its set-up commands failed.
    SetupFailed,
    /// The job had a runtime, but could not be prepared on it.
    StartFailed,
    /// The job's program succeeded, but its results could not all be brought home.
    ResultsNotDelivered,

    /// A provider's own word for a loss, an error's code, or a cause that a newer version stored.
    /// Make it with [`Cause::from_word`], so that a word above never ends up here.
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
