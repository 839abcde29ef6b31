//! User kernels. We start them through the Jupyter server but never open a
//! socket to one: once that closed, the server would buffer all later output.

use std::time::Duration;

use base::{Code, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use store::Durability;

use crate::dial::server;
use crate::{Agent, CallError, Operation};

/// The kernel of a call that names none.
pub const DEFAULT_KERNEL: &str = "default";
/// The agent gives a kernel about this long to start and then to answer.
const SLOW_KERNEL: Duration = Duration::from_secs(25);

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

    /// Carries out one of `colab_kernel`'s actions, outside the kernel's queue.
    pub async fn on_kernel(&self, action: Value, name: &str) -> Result<Value> {
        let asked = json!({"action": action, "kernel": name, "id": base::random_id()});
        let reply = self.call(&Operation::new("kernel", asked).waiting(SLOW_KERNEL)).await;
        Ok(reply.map_err(CallError::into_cause)?.result::<Map<_, _>>()?.into())
    }

    /// Has the server forget a kernel that the agent has ended, or it would start a blank one.
    pub async fn discard_kernel(&self, id: &str) -> Result<()> {
        let session = self.sessions.update(&self.session_id, Durability::Lazy, |session| {
            session.default_kernel.take_if(|default| default == id);
        })?;
        // If this fails, the name's next kernel or the session's end tries again.
        if let Ok(server) = server(&session) {
            let _ = server.shut_down_kernel(id).await;
        }
        Ok(())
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
