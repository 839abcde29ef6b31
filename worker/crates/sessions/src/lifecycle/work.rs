//! What a session's lifecycle needs from the features that work on its runtime.
//!
//! Those depend on this crate, so it calls them through these traits. Each `id` is a session's.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use base::{Error, Result};
use model::{Session, SessionId};

#[async_trait]
pub trait SessionRuns: Send + Sync {
    /// Installs the session's packages and runs its set-up commands, or joins those that have begun.
    async fn run_setup(&self, session: &Session) -> Result<()>;

    /// Copies the output of the session's runs home as it comes, for ever.
    async fn follow_runs(&self, id: &SessionId) -> Result<Infallible>;

    /// Brings home all that the session's runs have printed so far.
    async fn copy_logs(&self, id: &SessionId) -> Result<()>;

    /// Records the end of the runs that were still open when their runtime went.
    fn end_runs(&self, id: &SessionId, why: &Error) -> Result<()>;

    /// Writes the outputs that are home into their notebooks.
    async fn save_notebooks(&self, id: &SessionId) -> Result<()>;
}

#[async_trait]
pub trait SessionFiles: Send + Sync {
    /// Notes that the set-up is over, so that files which change from now on count as unsaved.
    async fn mark_baseline(&self, session: &Session) -> Result<()>;

    /// Tries the exports that are due, and waits for all files that are on their way home.
    /// Returns whether there were any.
    async fn finish_pulls(self: Arc<Self>, id: &SessionId) -> Result<bool>;

    /// Waits for the files that are on their way home, and starts no more.
    async fn wait_for_pulls(&self, id: &SessionId) -> Result<()>;

    /// Brings home the unsaved files that the stop under way is to keep. It fails if the runtime
    /// must be held.
    async fn save_for_stop(self: Arc<Self>, id: &SessionId) -> Result<()>;

    /// Saves the most valuable files while the runtime stays, in case its provider takes it.
    async fn save_early(self: Arc<Self>, session: &Session) -> Result<()>;

    /// Puts on record which files a forced stop is about to destroy.
    async fn record_unsaved(&self, session: &Session) -> Result<()>;

    /// Gives up the transfers that have not ended, as the runtime is about to go.
    fn cancel_transfers(&self, id: &SessionId) -> Result<()>;

    /// Whether any process is sending files to the runtime.
    fn is_pushing(&self, id: &SessionId) -> Result<bool>;

    /// Whether any process is moving the session's files, in either direction.
    fn is_transferring(&self, id: &SessionId) -> Result<bool>;

    /// Deletes the records and locks of a session that has ended.
    fn forget(&self, id: &SessionId);
}
