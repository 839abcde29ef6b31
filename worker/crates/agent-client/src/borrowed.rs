//! A server that someone else started: recognising its machine, and leaving it as we found it.

use std::time::Duration;

use base::Result;
use model::Session;
use tokio::time::timeout;

use crate::Agent;
use crate::connection::{Connection, Package};
use crate::dial::{self, server};

const LEAVE_WITHIN: Duration = Duration::from_secs(20);
const SHUT_DOWN_WITHIN: Duration = Duration::from_secs(5);

impl Agent {
    /// Ends our kernels and processes, as far as the server can be reached.
    pub async fn hand_back(&self) {
        let _ = timeout(LEAVE_WITHIN, self.leave()).await;
        // Also shut down the stored kernels: if the session failed to start, no agent knows of
        // them.
        let Ok(session) = self.sessions.get(&self.session_id) else { return };
        let Ok(server) = server(&session) else { return };
        let shut_down = async {
            let running = server.kernels().await.unwrap_or_default();
            let ours = session.default_kernel().into_iter().chain(session.control_kernel());
            for kernel in ours.filter(|kernel| running.contains(kernel)) {
                let _ = server.shut_down_kernel(kernel).await;
            }
        };
        let _ = timeout(SHUT_DOWN_WITHIN, shut_down).await;
    }
}

/// Checks that the server is on the session's machine. Asks the control kernel or, if the server no
/// longer has that kernel, a temporary one.
pub async fn check_fingerprint(session: &Session) -> Result<()> {
    let server = server(session).map_err(dial::unreachable)?;
    let ask = async |kernel: &str| {
        let socket = server.connect(kernel).await.map_err(dial::no_socket)?;
        Connection::new(socket, session).attach(session, Package::Sent).await.map(drop)
    };
    let running = server.examine().await?;
    if let Some(kernel) = session.control_kernel().filter(|it| running.contains(it)) {
        return ask(kernel).await;
    }
    let kernel = server.start_kernel().await.map_err(dial::no_socket)?;
    let checked = ask(&kernel).await;
    let _ = server.shut_down_kernel(&kernel).await;
    checked
}
