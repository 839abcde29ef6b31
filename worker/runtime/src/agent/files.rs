//! A runtime's files by HTTP, which does not involve the agent.

use std::ops::Range;

use base::Result;
use bytes::Bytes;

use super::Agent;
use super::dial::{server, unreachable};
use crate::usable;

impl Agent {
    /// Part of the file at a real path. Nothing checks the incarnation, so verify what comes.
    pub async fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let session = usable(self.sessions.get(&self.session_id)?)?;
        match server(&session).map_err(unreachable)?.read_range(path, range.clone()).await {
            // An open socket outlives its token, so this may be the first sign of the expiry.
            Err(jupyter::Error::Refused(_)) => {
                let session = usable(self.sessions.look_up(&session).await?)?;
                let server = server(&session).map_err(unreachable)?;
                server.read_range(path, range).await.map_err(unreachable)
            }
            read => read.map_err(unreachable),
        }
    }
}
