use agent_client::DEFAULT_KERNEL;
use base::{Code, Error, Result};
use model::{Session, Status};
use runs::{ActiveRun, NamespaceAction};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::render::{Reply, Room, add};
use crate::tools::shared::arguments::{Target, refuse};
use crate::tools::{Call, Effect, Tool};

const STILL_RUNNING: &str = "If it does not end: colab_kernel action=restart, losing the variables";

/// List a session's kernels, or act on one. free_memory deletes all its variables, never files;
/// restart and shutdown also cancel its runs.
#[derive(Deserialize, JsonSchema)]
pub struct Kernel {
    /// What to do.
    action: Action,
    /// The kernel's name.
    #[schemars(length(min = 1, max = 4096), extend("default" = DEFAULT_KERNEL))]
    kernel: String,
    #[serde(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Action {
    List,
    Variables,
    FreeMemory,
    Interrupt,
    Restart,
    Shutdown,
}

impl Tool for Kernel {
    const NAME: &str = "colab_kernel";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: &Call) -> Result<Reply> {
        let names_one = self.action == Action::List && self.kernel != DEFAULT_KERNEL;
        refuse("kernel", names_one, "does not go with action=list, which lists every kernel")?;
        let session = call.ready(self.target.name())?;
        let (runs, kernel) = (&call.runs, self.kernel.as_str());
        let answer = match self.action {
            Action::List => json!(runs.list_kernels(&session).await?),
            Action::Variables => self.query(call, &session, NamespaceAction::Variables).await?,
            Action::FreeMemory => self.query(call, &session, NamespaceAction::FreeMemory).await?,
            Action::Interrupt => {
                let interruption = runs.interrupt_kernel(&session, kernel).await?;
                let mut answer = json!(interruption);
                if interruption.run_status == Some(Status::Running) {
                    answer["next"] = STILL_RUNNING.into();
                }
                answer
            }
            Action::Restart => {
                let cancelled = runs.restart_kernel(&session, kernel).await?;
                json!({"status": "restarted", "cancelled_runs": cancelled})
            }
            Action::Shutdown => {
                let cancelled = runs.shut_down_kernel(&session, kernel).await?;
                json!({"status": "shut_down", "cancelled_runs": cancelled})
            }
        };
        let mut reply = json!({"session": session.name});
        if self.action != Action::List {
            reply["kernel"] = kernel.into();
        }
        add(&mut reply, answer);
        fit(&mut reply, if self.action == Action::List { "kernels" } else { "variables" });
        Ok(Reply::new(reply))
    }
}

impl Kernel {
    async fn query(
        &self,
        call: &Call,
        session: &Session,
        action: NamespaceAction,
    ) -> Result<Value> {
        let reply = call.runs.query_namespace(session, &self.kernel, action).await?;
        let Some(ActiveRun { active_run_id, active_run_label }) = reply.busy_with else {
            return Ok(reply.report.into());
        };
        let message = format!("kernel `{}` is busy with run {active_run_id}", self.kernel);
        Err(Error::new(Code::KernelBusy, message)
            .with("active_run_id", active_run_id)
            .with("active_run_label", active_run_label))
    }
}

/// Keeps as many of the list's first rows as a reply holds, and counts the rest.
fn fit(reply: &mut Value, list: &str) {
    let Some(Value::Array(mut rows)) = reply.get_mut(list).map(Value::take) else { return };
    let count = reply["count"].as_u64().unwrap_or(rows.len() as u64);
    let (room, mut used) = (Room::beside(reply, None), 0);
    rows.retain_mut(|row| {
        row.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
        used += room.size(row) + 1;
        used <= room.bytes()
    });
    let left_out = count.saturating_sub(rows.len() as u64);
    reply[list] = rows.into();
    add(reply, json!({"count": count, "left_out": (left_out > 0).then_some(left_out)}));
}
