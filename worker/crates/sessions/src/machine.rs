//! Questions about a session's machine, which its agent answers even while a kernel is busy.

use std::sync::Arc;
use std::time::Duration;

use agent_client::operations::{Inspect, MachineReport, Probe};
use agent_client::{CallError, Envelope};
use base::Result;
use model::{Lease, Session};

use crate::Sessions;

/// The timeout for inspecting the machine, as a GPU tool such as `nvidia-smi` can be slow to fail.
const SLOW_TOOLS: Duration = Duration::from_secs(10);

impl Sessions {
    /// Describes the machine, and says which of `tools` it has on its `PATH`.
    pub async fn inspect(
        self: &Arc<Self>,
        session: &Session,
        tools: Vec<String>,
        process_limit: usize,
    ) -> Result<MachineReport> {
        let inspect = Envelope::new(&Inspect { tools, process_limit }).waiting(SLOW_TOOLS);
        let reply = self.agent(&session.id).send(&inspect).await;
        Ok(reply.map_err(CallError::into_cause)?.result)
    }

    /// Checks that the runtime is still the same machine. Returns a new lease.
    pub async fn probe(self: &Arc<Self>, session: &Session) -> Result<Lease> {
        self.agent(&session.id).call(&Probe {}).await.map_err(CallError::into_cause)?;
        let lease = Lease::issue(session);
        self.record_lease(&session.id, &lease)?;
        Ok(lease)
    }
}
