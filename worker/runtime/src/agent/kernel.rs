//! User kernels. We start them through the Jupyter server but never open a
//! socket to one: once that closed, the server would buffer all later output.

use base::{Code, Result};
use serde::Deserialize;
use serde_json::json;
use store::Durability;

use super::dial::{server, unreachable};
use super::{Agent, CallError, Operation};
use crate::usable;

/// The kernel of a call that names none.
pub const DEFAULT_KERNEL: &str = "default";

#[derive(Deserialize)]
struct Adopted {
    kernel_id: String,
    replaced: Option<String>,
}

impl Agent {
    /// Gives `name` a kernel and a keeper, unless it has a live kernel.
    pub async fn provide_kernel(&self, name: &str) -> Result<()> {
        let kernel = self.start_kernel().await?;
        self.adopt_kernel(name, kernel).await
    }

    async fn start_kernel(&self) -> Result<String> {
        let session = usable(self.sessions.get(&self.session_id)?)?;
        match server(&session).map_err(unreachable)?.start_kernel().await {
            // An open socket outlives its token, so this may be the first sign of the expiry.
            Err(jupyter::Error::Refused(_)) => {
                let session = usable(self.sessions.look_up(&session).await?)?;
                server(&session).map_err(unreachable)?.start_kernel().await.map_err(unreachable)
            }
            started => started.map_err(unreachable),
        }
    }

    async fn adopt_kernel(&self, name: &str, kernel: String) -> Result<()> {
        let adopt = Operation::new("adopt_kernel", json!({"kernel": name, "kernel_id": kernel}));
        let (outcome, spare) = match self.call(&adopt).await {
            Ok(reply) => {
                let adopted: Adopted = reply.result()?;
                let spare =
                    if adopted.kernel_id == kernel { adopted.replaced } else { Some(kernel) };
                (Ok(adopted.kernel_id), spare)
            }
            Err(CallError::Refused(error)) => (Err(error), Some(kernel)),
            Err(error) => (Err(error.into_cause()), None),
        };
        let session = self.sessions.update(&self.session_id, Durability::Lazy, |session| {
            if let (Ok(kernel), DEFAULT_KERNEL) = (&outcome, name) {
                session.default_kernel = Some(kernel.clone());
            }
        })?;
        if let (Some(spare), Ok(server)) = (spare, server(&session)) {
            let _ = server.shut_down_kernel(&spare).await;
        }
        match outcome {
            // The dead kernel's keeper is still ending its runs; the caller asks again.
            Err(error) if error.code() == Code::KernelNeeded => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Ends all that we have on a runtime that is to stay. Best effort.
    pub(crate) async fn leave(&self) {
        let Ok(reply) = self.call(&Operation::new("leave", json!({}))).await else { return };
        let Ok(session) = self.sessions.get(&self.session_id) else { return };
        let Ok(server) = server(&session) else { return };
        let kernels: Vec<String> = reply.result().unwrap_or_default();
        for kernel in kernels.iter().chain(&session.control_kernel) {
            let _ = server.shut_down_kernel(kernel).await;
        }
    }
}
