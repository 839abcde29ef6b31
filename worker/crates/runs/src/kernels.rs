//! Lists, queries, interrupts and ends a session's kernels. These actions are not queued as runs.

use std::time::Duration;

use agent_client::operations::{
    EndKernel, InterruptKernel, Interruption, KernelList, ListKernels, NamespaceAction,
    NamespaceReply, Operation, QueryNamespace,
};
use agent_client::{CallError, Envelope};
use base::Result;
use model::{RunId, Session};

use crate::Runs;

/// The agent gives a kernel about this long to start and then to answer.
const SLOW_KERNEL: Duration = Duration::from_secs(25);

impl Runs {
    pub async fn list_kernels(&self, session: &Session) -> Result<KernelList> {
        self.ask_about_kernel(session, &ListKernels {}).await
    }

    /// Lists or deletes a kernel's variables, unless a run is using the kernel.
    pub async fn query_namespace(
        &self,
        session: &Session,
        kernel: &str,
        action: NamespaceAction,
    ) -> Result<NamespaceReply> {
        self.ask_about_kernel(session, &QueryNamespace { kernel: kernel.to_owned(), action }).await
    }

    pub async fn interrupt_kernel(&self, session: &Session, kernel: &str) -> Result<Interruption> {
        let interrupt = InterruptKernel { kernel: kernel.to_owned(), id: base::random_id() };
        self.ask_about_kernel(session, &interrupt).await
    }

    /// Shuts the kernel down, and returns the ids of the runs that this cancelled.
    pub async fn shut_down_kernel(&self, session: &Session, kernel: &str) -> Result<Vec<RunId>> {
        self.end_kernel(session, kernel, false).await
    }

    /// Restarts the kernel, and returns the ids of the runs that this cancelled.
    pub async fn restart_kernel(&self, session: &Session, kernel: &str) -> Result<Vec<RunId>> {
        let cancelled_runs = self.end_kernel(session, kernel, true).await?;
        self.sessions.agent(&session.id).provide_kernel(kernel).await?;
        Ok(cancelled_runs)
    }

    async fn end_kernel(
        &self,
        session: &Session,
        kernel: &str,
        is_restart: bool,
    ) -> Result<Vec<RunId>> {
        let end = EndKernel { kernel: kernel.to_owned(), id: base::random_id(), is_restart };
        let ended = self.ask_about_kernel(session, &end).await?;
        self.sessions.agent(&session.id).discard_kernel(&ended.kernel_id).await?;
        Ok(ended.cancelled_runs)
    }

    async fn ask_about_kernel<O: Operation>(
        &self,
        session: &Session,
        operation: &O,
    ) -> Result<O::Reply> {
        let envelope = Envelope::new(operation).waiting(SLOW_KERNEL);
        let reply = self.sessions.agent(&session.id).send(&envelope).await;
        Ok(reply.map_err(CallError::into_cause)?.result)
    }
}
