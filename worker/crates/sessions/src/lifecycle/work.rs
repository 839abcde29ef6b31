//! What a session's lifecycle needs from the `runs` and `transfers` crates.
//!
//! Those depend on this crate, so it calls them through these traits. Each `id` is a session id.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use base::{Error, Result};
use model::{Session, SessionId};

#[async_trait]
pub trait SessionRuns: Send + Sync {
    /// Installs the session's packages and runs its set-up commands, or joins those that have begun.
    async fn run_setup(&self, session: &Session) -> Result<()>;

    /// Copies the output of the session's runs to this machine as it is produced, for ever.
    async fn follow_runs(&self, id: &SessionId) -> Result<Infallible>;

    /// Downloads all that the session's runs have printed so far.
    async fn copy_logs(&self, id: &SessionId) -> Result<()>;

    /// Marks the session's unfinished runs as ended, because their runtime is gone.
    fn end_runs(&self, id: &SessionId, why: &Error) -> Result<()>;

    /// Writes the already downloaded outputs of notebook runs into their notebook files.
    async fn save_notebooks(&self, id: &SessionId) -> Result<()>;
}

#[async_trait]
pub trait SessionFiles: Send + Sync {
    /// Notes that the set-up is over, so that files which change from now on count as unsaved.
    async fn mark_baseline(&self, session: &Session) -> Result<()>;

    /// Tries the exports that are due, and waits for all of the session's downloads. Returns
    /// whether there was any export or download.
    async fn finish_pulls(self: Arc<Self>, id: &SessionId) -> Result<bool>;

    /// Waits for the session's downloads that are in progress, and starts no more.
    async fn wait_for_pulls(&self, id: &SessionId) -> Result<()>;

    /// Downloads the unsaved files that the current stop's `keep` selects. An error means that the
    /// runtime must not be released yet.
    async fn save_for_stop(self: Arc<Self>, id: &SessionId) -> Result<()>;

    /// Downloads model weights and small files from a live runtime, in case its provider reclaims
    /// it.
    async fn save_early(self: Arc<Self>, session: &Session) -> Result<()>;

    /// Records in the session which unsaved files a forced stop is about to destroy.
    async fn record_unsaved(&self, session: &Session) -> Result<()>;

    /// Cancels the session's unfinished transfers, as its runtime is about to be released.
    fn cancel_transfers(&self, id: &SessionId) -> Result<()>;

    /// Whether any process is sending files to the runtime.
    fn is_pushing(&self, id: &SessionId) -> Result<bool>;

    /// Whether any process is moving the session's files, in either direction.
    fn is_transferring(&self, id: &SessionId) -> Result<bool>;

    /// Deletes the records and locks of a session that has ended.
    fn forget(&self, id: &SessionId);
}
