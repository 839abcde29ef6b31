use std::path::PathBuf;

use base::Result;
use model::Route;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sync::{Filter, Mode, Request};

use crate::render::Reply;
use crate::tools::shared::arguments::{LeaseToken, Target, Wait};
use crate::tools::shared::transfer::{self, Packing, TransferResult};
use crate::tools::{Call, Effect, Tool};

const DEFAULT_FOLDER: &str = "/content/workspace";

/// Push a local folder to the runtime, or pull one from it. Only changed blocks move, and each file
/// is replaced whole. A file changed on both sides is skipped, and the call ends with
/// sync_conflict. .git, environments, caches and .env never move; keys and credentials are never
/// pushed. If the status is `pending`, the sync continues; repeat the call to wait.
#[derive(Deserialize, JsonSchema)]
pub struct WorkspaceSync {
    /// push uploads to the runtime; pull downloads.
    direction: Direction,
    /// The folder on this machine.
    #[schemars(length(min = 1))]
    local_folder: String,
    /// The folder on the runtime; pass it to commands as `cwd`. Default: the session's workdir,
    /// else /content/workspace.
    remote_folder: Option<String>,
    #[serde(flatten)]
    target: Target,
    /// Sync only files that match these globs, even if gitignored: `*.py` at any depth, `src/**`
    /// from the top.
    #[serde(default)]
    #[schemars(length(max = 100))]
    include: Vec<String>,
    /// Globs of files and folders to leave out.
    #[serde(default)]
    #[schemars(length(max = 100))]
    exclude: Vec<String>,
    /// Skip files that .gitignore excludes. Default: true for a push, false for a pull.
    gitignore: Option<bool>,
    /// Globs of files to sync even if gitignored.
    #[serde(default)]
    #[schemars(length(max = 100))]
    include_ignored: Vec<String>,
    /// Also replace files that changed at the destination.
    #[serde(default)]
    overwrite: bool,
    /// Delete destination files that were deleted at the source, if they were synced before and are
    /// unchanged since.
    #[serde(default)]
    delete: bool,
    /// Report what would change, without changing anything.
    #[serde(default)]
    dry_run: bool,
    #[serde(flatten)]
    wait: Wait,
    /// Maximum bytes of file data per network message.
    #[schemars(range(min = 1, max = 2_000_000), extend("default" = 2_000_000))]
    chunk_size: usize,
    #[serde(flatten)]
    packing: Packing,
    /// auto and kernel send files through the Jupyter connection; webrtc uses a peer-to-peer
    /// channel.
    #[schemars(extend("default" = "auto"))]
    transport: Transport,
    #[serde(flatten)]
    lease: LeaseToken,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Push,
    Pull,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Auto,
    Kernel,
    Webrtc,
}

/// The result of `colab_workspace_sync`: the transfer's outcome and its two folders.
#[derive(Serialize)]
pub struct Synced {
    #[serde(flatten)]
    transfer: TransferResult,
    direction: sync::Direction,
    local_folder: PathBuf,
    remote_folder: String,
    mode: &'static str,
    deletes_destination_extras: bool,
    #[serde(flatten)]
    push: Option<FinishedPush>,
}

/// The fields that only a finished push has.
#[derive(Serialize)]
struct FinishedPush {
    strategy: &'static str,
    progress_events_emitted: usize,
    staging_cleanup: &'static str,
}

impl Tool for WorkspaceSync {
    const NAME: &str = "colab_workspace_sync";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Synced;

    async fn call(self, call: &Call) -> Result<Reply<Synced>> {
        let Self { include, exclude, include_ignored, overwrite, delete, dry_run, .. } = self;
        let (direction, defaults) = match self.direction {
            Direction::Push => (sync::Direction::Push, Filter::outgoing()),
            Direction::Pull => (
                sync::Direction::Pull,
                Filter { fixed: true, no_env_files: true, ..Filter::default() },
            ),
        };
        let limits = self.packing.limits(direction, self.chunk_size)?;
        let gitignore = self.gitignore.unwrap_or(defaults.gitignore);
        let mut filter = Filter { include, exclude, gitignore, include_ignored, ..defaults };
        let session = call.ready(self.target.name())?;
        let remote = self.remote_folder.as_deref().or(session.spec.workdir.as_deref());
        let (kind, remote) = ((direction, Mode::Sync), remote.unwrap_or(DEFAULT_FOLDER));
        let folders = transfer::request(call, &session, kind, &self.local_folder, remote)?;
        if let Some(root) = session.root()
            && call.sessions.provider(&session.provider)?.facts().shares_disk
        {
            let real = PathBuf::from(folders.remote.replacen("/content", root, 1));
            filter = match direction {
                sync::Direction::Push => filter.around(&folders.local, &real),
                sync::Direction::Pull => filter.around(&real, &folders.local),
            };
        }
        let request = Request { filter, limits, overwrite, delete, dry_run, ..folders };

        let lease = self.lease.lease_token;
        let route = match self.transport {
            Transport::Auto | Transport::Kernel => Route::Kernel,
            Transport::Webrtc => Route::Webrtc,
        };
        let transfer =
            transfer::carry_out(call, &session, &request, route, lease, &self.wait).await?;
        let is_done = matches!(transfer, TransferResult::Done { .. });
        Ok(Reply::new(Synced {
            transfer,
            direction,
            local_folder: request.local,
            remote_folder: request.remote,
            mode: "content_hash_incremental",
            deletes_destination_extras: delete,
            push: (is_done && direction == sync::Direction::Push).then(|| FinishedPush {
                strategy: "verified_bundle_delta",
                progress_events_emitted: call.progress_sent(),
                staging_cleanup: "removed",
            }),
        }))
    }
}
