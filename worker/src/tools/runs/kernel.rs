use agent_client::DEFAULT_KERNEL;
use agent_client::operations::{Figures, Interruption, KernelList};
use base::{Code, Error, Result};
use model::{RunId, Session, Status};
use runs::{ActiveRun, NamespaceAction};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with_macros::skip_serializing_none;

use crate::render::{Reply, Room};
use crate::tools::shared::arguments::{Target, refuse};
use crate::tools::{Call, Effect, Tool};

const STILL_RUNNING: &str = "If it does not end: colab_kernel action=restart, losing the variables";

/// List a session's kernels, or act on one. free_memory deletes all the kernel's variables, never
/// files; restart and shutdown also cancel its runs.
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

/// The answer to an action on a kernel.
#[derive(Serialize)]
pub struct KernelResult {
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    answer: Answer,
}

/// The session and kernel that the action applied to. `kernel` is `None` for action=list.
#[skip_serializing_none]
#[derive(Serialize)]
struct Subject {
    session: String,
    kernel: Option<String>,
}

/// What each kind of action returns.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    /// A report from our agent on the runtime. If it has a list of kernels or variables, `count` is
    /// the list's full length and `left_out` is how many entries did not fit.
    Report {
        #[serde(flatten)]
        figures: Figures,
        count: Option<u64>,
        left_out: Option<u64>,
    },
    Interrupted {
        interrupted: bool,
        run_id: Option<RunId>,
        run_status: Option<Status>,
        next: Option<&'static str>,
    },
    Ended {
        status: &'static str,
        cancelled_runs: Vec<RunId>,
    },
}

impl Tool for Kernel {
    const NAME: &str = "colab_kernel";
    const EFFECT: Effect = Effect::Destroys;
    type Output = KernelResult;

    async fn call(self, call: &Call) -> Result<Reply<KernelResult>> {
        let names_one = self.action == Action::List && self.kernel != DEFAULT_KERNEL;
        refuse("kernel", names_one, "does not go with action=list, which lists every kernel")?;
        let session = call.ready(self.target.name())?;
        let (runs, kernel) = (&call.runs, self.kernel.as_str());
        let subject = Subject {
            session: session.name.clone(),
            kernel: (self.action != Action::List).then(|| kernel.to_owned()),
        };
        let room = Room::beside(&subject, None);
        let answer = match self.action {
            Action::List => {
                let KernelList { kernels, memory, warning } = runs.list_kernels(&session).await?;
                let figures = [
                    ("kernels", kernels.into()),
                    ("memory", memory.into()),
                    ("warning", warning.into()),
                ];
                report(
                    figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
                    "kernels",
                    room,
                )
            }
            Action::Variables => report(
                self.query(call, &session, NamespaceAction::Variables).await?,
                "variables",
                room,
            ),
            Action::FreeMemory => report(
                self.query(call, &session, NamespaceAction::FreeMemory).await?,
                "variables",
                room,
            ),
            Action::Interrupt => {
                let Interruption { interrupted, run_id, run_status } =
                    runs.interrupt_kernel(&session, kernel).await?;
                let next = (run_status == Some(Status::Running)).then_some(STILL_RUNNING);
                Answer::Interrupted { interrupted, run_id, run_status, next }
            }
            Action::Restart => {
                let cancelled_runs = runs.restart_kernel(&session, kernel).await?;
                Answer::Ended { status: "restarted", cancelled_runs }
            }
            Action::Shutdown => {
                let cancelled_runs = runs.shut_down_kernel(&session, kernel).await?;
                Answer::Ended { status: "shut_down", cancelled_runs }
            }
        };
        Ok(Reply::new(KernelResult { subject, answer }))
    }
}

impl Kernel {
    async fn query(
        &self,
        call: &Call,
        session: &Session,
        action: NamespaceAction,
    ) -> Result<Figures> {
        let reply = call.runs.query_namespace(session, &self.kernel, action).await?;
        let Some(ActiveRun { active_run_id, active_run_label }) = reply.busy_with else {
            return Ok(reply.report);
        };
        let message = format!("kernel `{}` is busy with run {active_run_id}", self.kernel);
        Err(Error::new(Code::KernelBusy, message)
            .with("active_run_id", active_run_id)
            .with("active_run_label", active_run_label))
    }
}

/// Builds the answer from a report by the runtime's agent, dropping null values. Of the array under
/// the key `list`, it keeps the first rows that fit and counts the rest.
fn report(mut figures: Figures, list: &str, room: Room) -> Answer {
    figures.retain(|_, value| !value.is_null());
    let Some(Value::Array(mut rows)) = figures.get_mut(list).map(Value::take) else {
        return Answer::Report { figures, count: None, left_out: None };
    };
    let count = figures.get("count").and_then(Value::as_u64).unwrap_or(rows.len() as u64);
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        row.retain(|_, value| !value.is_null());
    }
    // Subtract one byte, as flattening `figures` into the reply replaces its two braces with a
    // comma.
    let rows = room.less(room.size_of(&figures) - 1).first_that_fit(rows);
    let left_out = count.saturating_sub(rows.len() as u64);
    figures.insert(list.to_owned(), rows.into());
    Answer::Report { figures, count: Some(count), left_out: (left_out > 0).then_some(left_out) }
}
