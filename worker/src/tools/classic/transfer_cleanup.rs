use std::path::Path;

use base::{Error, Result, files};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use transfers::remote_path;

use crate::render;
use crate::render::Reply;
use crate::tools::shared::arguments::{LeaseToken, Target};
use crate::tools::{Call, Effect, Tool};

/// Delete the partial files that failed transfers left on the runtime. Not needed if you repeat the
/// transfer, which resumes and then cleans up.
#[derive(Deserialize, JsonSchema)]
pub struct TransferCleanup {
    /// Paths to delete: an error's `staging_path`, or a `.colab-mcp-part-*` path that colab_files
    /// lists.
    #[schemars(length(min = 1, max = 1000))]
    staging_paths: Vec<String>,
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    lease: LeaseToken,
}

/// Which of the staging paths were deleted, and which were already missing.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Cleaned {
    lease: Option<render::session::ShownLease>,
    removed: Vec<String>,
    already_missing: Vec<String>,
}

impl Tool for TransferCleanup {
    const NAME: &str = "colab_transfer_cleanup";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Cleaned;

    async fn call(self, call: &Call) -> Result<Reply<Cleaned>> {
        if let Some(path) = self.staging_paths.iter().find(|it| !sync::is_stage(Path::new(it))) {
            let marks = "`.colab-mcp-part-` or `.colab-mcp-wire-`";
            return Err(Error::invalid(format!("`{path}` is no stage: its name lacks {marks}")));
        }
        let (mut remote, mut local) = (Vec::new(), Vec::new());
        for given in &self.staging_paths {
            let path = Path::new(given);
            let is_local = path.is_absolute() && !path.starts_with("/content");
            match path.parent().zip(path.file_name()).filter(|_| is_local) {
                // This is a download's staging path on this machine. Resolve only its parent
                // folder, so that a symlink is removed and not followed.
                Some((folder, name)) => local.push(call.settings.roots().check(folder)?.join(name)),
                None => remote.push(remote_path(None, given)?),
            }
        }

        let (mut found, mut reply) = (Vec::new(), Cleaned::default());
        if !remote.is_empty() {
            let session = call.ready(self.target.name())?;
            let lease = self.lease.on(&session)?;
            let present = call.transfers.discard_stages(&session, remote.clone()).await?;
            found.extend(remote.into_iter().zip(present));
            call.sessions.record_lease(&session.id, &lease)?;
            reply.lease = Some(render::session::lease(&session, &lease));
        }
        for path in local {
            found.push((path.to_string_lossy().into_owned(), path.symlink_metadata().is_ok()));
            files::remove(&path)?;
        }
        for (path, was_present) in found {
            if was_present {
                reply.removed.push(path);
            } else {
                reply.already_missing.push(path);
            }
        }
        Ok(Reply::new(reply))
    }
}
