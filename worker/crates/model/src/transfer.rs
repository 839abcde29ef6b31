//! A transfer: a run that moves files between this machine and a runtime.

use base::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Export, Keep, Phase, RunId, Session, SessionId};

/// What a transfer is to move, and how far it has got.
///
/// A transfer makes one or more *passes*. Each compares both sides and copies what differs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    /// The session whose runtime is the other side.
    pub session_id: SessionId,
    pub is_push: bool,
    pub local_path: String,
    pub remote_path: String,
    /// The sync engine's request or, for a rescue of unsaved files, its `RescuePlan`.
    pub request: Value,
    pub route: Route,
    /// The lease that the latest caller passed, if any.
    pub lease_token: Option<String>,
    /// How many repeated calls have joined the transfer. A call that joins while files are being
    /// copied causes one more compare-and-copy pass.
    pub repeats: u32,
    /// An earlier run of the same request whose result no caller received. Its files are
    /// reported together with this one's.
    pub continues: Option<RunId>,
    /// How many compare-and-copy passes have finished, including those of the run in `continues`.
    pub passes: u32,
    pub progress: TransferProgress,
    pub totals: Option<TransferTotals>,
    /// Why the transfer's last try failed, or why it was given up.
    pub error: Option<Error>,
    /// Set if the transfer downloads a result of another run.
    pub export: Option<Export>,
    /// Set if we started the transfer ourselves, to save files before their runtime is released.
    #[serde(default)]
    pub purpose: Option<Purpose>,
}

/// Why we save files that no caller has asked to move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The session is being stopped, and these are the files to save first.
    Stop(Keep),
    /// A precaution while the session runs, as the provider may reclaim the runtime without notice.
    EarlySave,
    /// The files match this job's `artifacts`.
    JobArtifacts(RunId),
    /// This job wrote the files, and they were not already downloaded as its `artifacts`.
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

    /// Whether the session's state still calls for the transfer. An early save ends when a stop
    /// begins. A stop's download ends if a caller chooses other files. A job's download ends only
    /// if the stop is forced.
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

    /// Whether the transfer is a rescue: a download of the unsaved files that a plan selects,
    /// rather than of one file or folder.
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

/// How a transfer's file content is sent.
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
    /// The sync engine's id for the copy. Set once there is something to copy.
    pub transfer_id: Option<String>,
    pub staged_bytes: u64,
    pub total_bytes: u64,
    /// Whether the transfer resumed from the partial files of an interrupted try.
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
    /// How many paths were not copied: conflicts, links that lead outside, and special files.
    pub left_out_count: usize,
}
