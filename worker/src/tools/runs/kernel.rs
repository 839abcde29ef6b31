use agent_client::DEFAULT_KERNEL;
use base::{Code, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::render::{Reply, Room, add};
use crate::tools::shared::arguments::{Target, refuse};
use crate::tools::{Call, Effect, Tool};

/// List a session's kernels, or act on one. free_memory deletes all its variables, never files;
/// restart and shutdown also cancel its runs.
#[derive(Deserialize, JsonSchema)]
pub struct Kernel {
    /// What to do.
    action: Action,
    /// Its name.
    #[schemars(length(min = 1, max = 4096), extend("default" = DEFAULT_KERNEL))]
    kernel: String,
    #[serde(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Serialize)]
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
        let agent = call.sessions.agent(&session.id);
        let mut answer = agent.on_kernel(json!(self.action), &self.kernel).await?;
        let mut reply = json!({"session": session.name});
        if self.action != Action::List {
            reply["kernel"] = self.kernel.as_str().into();
        }
        match self.action {
            Action::Variables | Action::FreeMemory if answer["active_run_id"].is_string() => {
                return Err(busy(&self.kernel, &answer));
            }
            Action::Interrupt if answer["run_status"] == "running" => {
                let next = "If it does not end: colab_kernel action=restart, losing the variables";
                answer["next"] = next.into();
            }
            Action::Restart | Action::Shutdown => {
                if let Value::String(ended) = answer["kernel_id"].take() {
                    agent.discard_kernel(&ended).await?;
                }
                reply["status"] = "shut_down".into();
                if self.action == Action::Restart {
                    agent.provide_kernel(&self.kernel).await?;
                    reply["status"] = "restarted".into();
                }
            }
            _ => {}
        }
        add(&mut reply, answer);
        fit(&mut reply, if self.action == Action::List { "kernels" } else { "variables" });
        Ok(Reply::new(reply))
    }
}

fn busy(kernel: &str, holder: &Value) -> Error {
    let (id, label) = (&holder["active_run_id"], &holder["active_run_label"]);
    let message = format!("kernel `{kernel}` is busy with run {}", id.as_str().unwrap_or_default());
    Error::new(Code::KernelBusy, message).with("active_run_id", id).with("active_run_label", label)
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
