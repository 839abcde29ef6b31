//! Requests to a session's Jupyter server itself, which do not involve the agent.

use std::ops::Range;

use base::Result;
use bytes::Bytes;
use jupyter::Client;
use model::{Session, usable};

use crate::Agent;
use crate::dial::{server, unreachable};

impl Agent {
    /// Downloads part of a file by its real path on the runtime. Nothing checks that the machine is
    /// still the session's, so the caller must verify the content.
    pub async fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let range = &range;
        self.ask_server(|server| async move { server.read_range(path, range.clone()).await }).await
    }

    pub(crate) async fn start_kernel(&self) -> Result<String> {
        self.ask_server(|server| async move { server.start_kernel().await }).await
    }

    /// Makes a request to the server, and retries once with a fresh token if it is refused. An open
    /// socket outlives its token, so a refusal may be the first sign of the expiry.
    async fn ask_server<T, F>(&self, ask: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, jupyter::Error>>,
    {
        let server_of = |session: &Session| server(session).map_err(unreachable);
        let session = usable(self.sessions.get(&self.session_id)?)?;
        match ask(server_of(&session)?).await {
            Err(jupyter::Error::Refused(_)) => {}
            answer => return answer.map_err(unreachable),
        }
        let renewed = usable(self.sessions.look_up(&session).await?)?;
        ask(server_of(&renewed)?).await.map_err(unreachable)
    }
}
