//! The agent's operations and their replies, as types.
//!
//! The agent's `protocol.py` is generated from them, so rustc checks one side and mypy the other.
//! A worker installs its own version of the agent, so an operation may change freely.

mod checkpoints;
mod files;
mod kernels;
mod machine;
#[cfg(test)]
mod python;
mod runs;
mod sync;
mod webrtc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::checkpoints::*;
pub use self::files::*;
pub use self::kernels::*;
pub use self::machine::*;
pub use self::runs::*;
pub use self::sync::*;
pub use self::webrtc::*;

/// The arguments of something that the agent can do. However often it is sent, it acts only once.
///
/// `base::Secret` has no `JsonSchema`, so no operation can hold one. Secrets travel beside the
/// operation, where the client checks whether the server may have them.
pub trait Operation: Serialize + JsonSchema {
    const NAME: &str;
    type Reply: DeserializeOwned + JsonSchema;
}

/// Implements [`Operation`] for each line, and lists the lines for the generator of `protocol.py`.
macro_rules! operations {
    ($($table:literal { $($name:literal: $arguments:ty => $reply:ty,)* })*) => {
        $($(impl Operation for $arguments {
            const NAME: &str = $name;
            type Reply = $reply;
        })*)*

        #[cfg(test)]
        fn describe_all(module: &mut python::Module) {
            $($(module.add::<$arguments>($table);)*)*
        }
    };
}

// Each group is one of the agent's tables of handlers. The agent loads the second table lazily.
operations! {
    "Handlers" {
        "probe": Probe => Nothing,
        "inspect": Inspect => MachineReport,
        "background": FindBackgroundWork => BackgroundWork,
        "leave": Leave => OurKernels,

        "submit_process": SubmitProcess => Page,
        "submit_cells": SubmitCells => Page,
        "poll": Poll => Page,
        "read_journal": ReadJournal => JournalPiece,
        "free_journal": FreeJournal => Nothing,
        "signal": SendSignal => StatusBefore,
        "stacks": DumpStacks => Stacks,
        "answer_request": AnswerRequest => Nothing,

        "adopt_kernel": AdoptKernel => AdoptedKernel,
        "list_kernels": ListKernels => KernelList,
        "query_namespace": QueryNamespace => NamespaceReply,
        "interrupt_kernel": InterruptKernel => Interruption,
        "end_kernel": EndKernel => EndedKernel,
    }
    "FileHandlers" {
        "sync_list": ListFolder => FolderListing,
        "sync_part": ReadPart => FileSize,
        "sync_make_folder": MakeFolder => Nothing,
        "sync_discard": DiscardStages => DiscardedStages,
        "sync_link_data": LinkData => DataLinked,
        "sync_mark": ReadDiskClock => DiskClock,
        "sync_flush_drive": FlushDrive => Nothing,

        "sync_ignores": ReadIgnoreFiles => Nothing,
        "sync_scan": ScanFolder => ListSize,
        "sync_survey": FindUnsaved => ListSize,
        "sync_look": OpenRound => StageStatus,
        "sync_sign": SignBlocks => Nothing,
        "sync_read": ReadRanges => RangesRead,
        "sync_write": WriteFrame => Nothing,

        "sync_freeze": FreezeCheckpoint => Frozen,
        "sync_free_copies": FreeCheckpointCopies => Nothing,
        "sync_reset": ResetCheckpoint => Cleared,
        "sync_restore": RestoreCheckpoint => Nothing,

        "sync_peer_start": StartPeer => Nothing,
        "sync_peer_answer": AnswerOffers => PeerAnswers,
        "sync_peer_stop": StopPeer => StoppedPeer,
    }
}

/// The reply of an operation that returns no values. Bytes may still come with it.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Nothing {}

/// Figures that a tool passes on to its caller, and that the worker does not interpret.
pub type Figures = Map<String, Value>;

/// An operation as JSON, for code that carries operations of any type.
#[derive(Debug)]
pub struct Encoded {
    name: &'static str,
    arguments: Value,
}

impl Encoded {
    pub fn new<O: Operation>(operation: &O) -> Self {
        Self { name: O::NAME, arguments: serde_json::json!(operation) }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn arguments(&self) -> &Value {
        &self.arguments
    }
}
