//! A transfer: a run that moves files between this machine and a runtime.

use base::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Export, Keep, Phase, RunId, Session, SessionId};

/// What a transfer is to move, and how far it has got.
///
/// It is made of *passes*. Each compares both sides and moves what differs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    /// The session whose runtime is the other side.
    pub session_id: SessionId,
    pub is_push: bool,
    pub local_path: String,
    pub remote_path: String,
    /// The request as the sync engine takes it or, for a rescue, its plan.
    pub request: Value,
    pub route: Route,
    /// The lease that the latest caller passed, if any.
    pub lease_token: Option<String>,
    /// How many later calls have joined it. A call that joins during a pass asks for one more.
    pub repeats: u32,
    /// An earlier run of the same request whose result no caller received. Its files are
    /// reported together with this one's.
    pub continues: Option<RunId>,
    /// The passes that have finished, with those of the run that it continues.
    pub passes: u32,
    pub progress: TransferProgress,
    pub totals: Option<TransferTotals>,
    /// Why its last pass failed, or why it was given up.
    pub error: Option<Error>,
    /// Set if it brings home a result of another run.
    pub export: Option<Export>,
    /// Set if we started it ourselves, to save files before their runtime goes.
    #[serde(default)]
    pub purpose: Option<Purpose>,
}

/// Why we save files that no caller has asked to move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A stop is to keep these files.
    Stop(Keep),
    /// The provider may take the runtime without notice.
    EarlySave,
    /// This job names the files in `artifacts`.
    JobArtifacts(RunId),
    /// This job wrote the files, and they have not come home as its artifacts.
    JobResults(RunId),
}

impl Purpose {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stop(_) => "stop",
            Self::EarlySave => "early_save",
            Self::JobArtifacts(_) => "job_artifacts",
            Self::JobResults(_) => "job_results",
        }
    }

    pub fn job(&self) -> Option<&RunId> {
        match self {
            Self::JobArtifacts(job) | Self::JobResults(job) => Some(job),
            Self::Stop(_) | Self::EarlySave => None,
        }
    }

    /// Whether the session's state still calls for the transfer. A stop takes over from an early
    /// save, and from its own rescue once a caller has chosen other files. It waits for a job's
    /// files unless it is forced.
    pub fn applies_to(&self, session: &Session) -> bool {
        match self {
            Self::Stop(keep) => {
                session.phase() == Phase::Saving
                    && session.stop().is_some_and(|it| it.keep == *keep)
            }
            Self::EarlySave => session.phase() == Phase::Ready,
            Self::JobArtifacts(_) | Self::JobResults(_) => {
                session.stop().is_none_or(|stop| !stop.is_forced)
            }
        }
    }
}

impl Transfer {
    /// A pull from this session's runtime, whose paths and request are yet to be filled in.
    pub fn new(session_id: SessionId) -> Self {
        Self {
            session_id,
            is_push: false,
            local_path: String::new(),
            remote_path: String::new(),
            request: Value::Null,
            route: Route::Kernel,
            lease_token: None,
            repeats: 0,
            continues: None,
            passes: 0,
            progress: TransferProgress::default(),
            totals: None,
            error: None,
            export: None,
            purpose: None,
        }
    }

    /// Whether it pulls the unsaved files that a plan chooses, instead of one file or folder.
    pub fn is_rescue(&self) -> bool {
        !matches!(self.purpose, None | Some(Purpose::JobArtifacts(_)))
    }

    pub fn is_dry_run(&self) -> bool {
        self.request["dry_run"] == true
    }

    pub fn may_destroy_files(&self) -> bool {
        self.request["overwrite"] == true || self.request["delete"] == true
    }

    pub fn is_same_place(&self, other: &Self) -> bool {
        self.remote_path == other.remote_path && self.local_path == other.local_path
    }
}

/// How a transfer's content travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    #[default]
    Kernel,
    Webrtc,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TransferProgress {
    /// Set once there is something to move.
    pub transfer_id: Option<String>,
    pub staged_bytes: u64,
    pub total_bytes: u64,
    /// Whether it went on from what an interrupted pass had staged.
    pub resumed: bool,
    pub frames: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransferTotals {
    pub total_bytes: u64,
    pub wire_bytes: u64,
    pub compression: String,
    pub files_transferred: usize,
    pub files_skipped: usize,
    /// Conflicts, links that lead outside, and special files.
    pub left_out_count: usize,
}
