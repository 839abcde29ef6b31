//! User kernels. We start them through the Jupyter server but never open a
//! socket to one: once that closed, the server would buffer all later output.

use base::{Code, Result};
use model::RunId;
use operations::{AdoptKernel, Leave};

use crate::dial::server;
use crate::{Agent, CallError, Envelope};

/// The kernel of a call that names none.
pub const DEFAULT_KERNEL: &str = "default";

impl Agent {
    /// Starts a kernel for `name`, with its supervising process, unless the name has a live kernel.
    pub async fn provide_kernel(&self, name: &str) -> Result<()> {
        let kernel = self.start_kernel().await?;
        self.adopt_kernel(name, kernel).await
    }

    /// Assigns to `name` the kernel that runs as this run's process, unless the name has a live
    /// kernel.
    pub async fn adopt_process_as_kernel(&self, name: &str, run: &RunId) -> Result<(), CallError> {
        self.call(&AdoptKernel { kernel: name.to_owned(), kernel_id: run.to_string() })
            .await
            .map(drop)
    }

    /// Has the Jupyter server forget a kernel that the agent has ended, or it would restart it.
    pub async fn discard_kernel(&self, id: &str) -> Result<()> {
        let session = self.sessions.update_allocation(&self.session_id, |allocation| {
            allocation.default_kernel.take_if(|default| default == id);
        })?;
        // A failure is ignored, as starting this name's next kernel or ending the session tries
        // again.
        if let Ok(server) = server(&session) {
            let _ = server.shut_down_kernel(id).await;
        }
        Ok(())
    }

    async fn adopt_kernel(&self, name: &str, kernel: String) -> Result<()> {
        let adopt = AdoptKernel { kernel: name.to_owned(), kernel_id: kernel.clone() };
        let (outcome, spare) = match self.call(&adopt).await {
            Ok(adopted) => {
                let spare =
                    if adopted.kernel_id == kernel { adopted.replaced } else { Some(kernel) };
                (Ok(adopted.kernel_id), spare)
            }
            Err(CallError::Refused(error)) => (Err(error), Some(kernel)),
            Err(error) => (Err(error.into_cause()), None),
        };
        let session = self.sessions.update_allocation(&self.session_id, |allocation| {
            if let (Ok(kernel), DEFAULT_KERNEL) = (&outcome, name) {
                allocation.default_kernel = Some(kernel.clone());
            }
        })?;
        if let (Some(spare), Ok(server)) = (spare, server(&session)) {
            let _ = server.shut_down_kernel(&spare).await;
        }
        match outcome {
            // The dead kernel's supervising process is still ending its runs; the caller retries.
            Err(error) if error.code() == Code::KernelNeeded => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Ends all our processes and kernels on a runtime that outlives its session. Best effort.
    pub(crate) async fn leave(&self) {
        let Ok(reply) = self.send(&Envelope::new(&Leave {}).while_leaving()).await else { return };
        let Ok(session) = self.sessions.get(&self.session_id) else { return };
        let Ok(server) = server(&session) else { return };
        for kernel in reply.result.kernel_ids.iter().chain(session.control_kernel()) {
            let _ = server.shut_down_kernel(kernel).await;
        }
    }
}
