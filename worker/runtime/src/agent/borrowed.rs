//! A runtime that someone else started: its address may change, and it outlives the session.

use std::time::Duration;

use base::{Code, Error, Result};
use providers::Options;
use store::{Durability, Phase, Session};
use tokio::time::timeout;

use super::Agent;
use super::connection::{Connection, Package};
use super::dial::{self, server};
use crate::Sessions;

const LEAVE_WITHIN: Duration = Duration::from_secs(20);
const SHUT_DOWN_WITHIN: Duration = Duration::from_secs(5);

impl Sessions {
    /// Points a session at another address of the same machine. Nothing changes
    /// unless its fingerprint is found there, so a wrong URL loses no run.
    pub async fn readdress(&self, session: &Session, options: &Options) -> Result<Session> {
        let provider = self.provider(&session.provider)?;
        let endpoint = session.endpoint().unwrap_or_default();
        let runtime = provider.try_address(endpoint, options).await?;
        let trial = Session { runtime: Some(runtime), phase: Phase::Ready, ..session.clone() };
        check_fingerprint(&trial).await.map_err(|error| match error.code() {
            Code::RuntimeReplaced => {
                let message = format!("that is not the machine of session `{}`", session.name);
                Error::new(Code::RuntimeReplaced, message).with_hint(
                    "Nothing was changed. Give it a new session name, or colab_stop this one with \
                     force=true if its machine is gone.",
                )
            }
            _ => error,
        })?;
        let runtime = provider.readdress(endpoint, options).await?;
        self.update(&session.id, Durability::Synced, |session| {
            session.wish.options.readdress(options, &runtime.server);
            session.runtime = Some(runtime);
            session.replaced_at = None;
            session.keepalive = Default::default();
        })
    }

    /// Refuses to let go of a borrowed server on which our work could not be ended.
    pub async fn check_can_leave(&self, id: &str) -> Result<()> {
        self.check_runs_are_readable(id)?;
        let session = self.get(id)?;
        let is_ours_to_clear = session.traits().borrowed && session.replaced_at.is_none();
        let Some(runtime) = session.runtime.filter(|_| is_ours_to_clear) else { return Ok(()) };
        runtime.server.examine().await.map(drop).map_err(|error| {
            error.with_hint(
                "Our kernels and processes may still run there. Give colab_start the server's new \
                 `url` or `token`, or call colab_stop with force=true to leave them.",
            )
        })
    }
}

impl Agent {
    /// Ends our kernels and processes, as far as the server can be reached.
    pub(crate) async fn hand_back(&self) {
        let _ = timeout(LEAVE_WITHIN, self.leave()).await;
        // A start that failed may have left kernels that no agent knows of.
        let Ok(session) = self.sessions.get(&self.session_id) else { return };
        let Ok(server) = server(&session) else { return };
        let shut_down = async {
            let running = server.kernels().await.unwrap_or_default();
            let ours = session.default_kernel.iter().chain(&session.control_kernel);
            for kernel in ours.filter(|kernel| running.contains(kernel)) {
                let _ = server.shut_down_kernel(kernel).await;
            }
        };
        let _ = timeout(SHUT_DOWN_WITHIN, shut_down).await;
    }
}

/// Asks the control kernel or, if the server has lost that, a kernel borrowed for the purpose.
async fn check_fingerprint(session: &Session) -> Result<()> {
    let server = server(session).map_err(dial::unreachable)?;
    let ask = async |kernel: &str| {
        let socket = server.connect(kernel).await.map_err(dial::no_socket)?;
        Connection::new(socket, session).attach(session, Package::Sent).await.map(drop)
    };
    let running = server.examine().await?;
    if let Some(kernel) = session.control_kernel.as_ref().filter(|it| running.contains(it)) {
        return ask(kernel).await;
    }
    let kernel = server.start_kernel().await.map_err(dial::no_socket)?;
    let checked = ask(&kernel).await;
    let _ = server.shut_down_kernel(&kernel).await;
    checked
}
