use base::Result;
use runs::Pace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::render;
use crate::render::{Reply, Room};
use crate::tools::shared::arguments::Target;
use crate::tools::{Call, Effect, Tool};

/// How many processes are refreshed if the caller gives no `limit`: more than a default reply
/// holds.
const LOOKED_AT: usize = 30;
/// The extra bytes that each list item costs in a reply, as it is sent as its own text block.
const BLOCK_BYTES: usize = 30;

/// List a session's processes: running ones first, then the newest. If some do not fit, the last
/// item counts them and gives the next call.
#[derive(Deserialize, JsonSchema)]
pub struct ProcessList {
    #[serde(flatten)]
    target: Target,
    /// How many processes to skip.
    #[serde(default)]
    offset: usize,
    /// How many processes to list. Default: what fits in 10 KB.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

/// An item in the reply: a process or, at the end of a truncated list, a count of those left out.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Item {
    Process(Box<render::process::Observed>),
    More { left_out: usize, total: usize, next: String },
}

impl Tool for ProcessList {
    const NAME: &str = "colab_process_list";
    const EFFECT: Effect = Effect::Reads;
    type Output = Vec<Item>;

    async fn call(self, call: &Call) -> Result<Reply<Vec<Item>>> {
        let session = call.tracked_or_ended(self.target.name())?;
        let mut processes = call.runs.processes_in(&session.id)?;
        processes.retain(|process| !process.state.never_started());
        processes.reverse();
        processes.sort_by_key(|process| process.state.has_ended());
        let total = processes.len();
        let wanted = processes.into_iter().skip(self.offset).take(self.limit.unwrap_or(LOOKED_AT));

        let mut room = Room::beside(&json!([]), self.limit.map(|_| usize::MAX));
        let mut items = Vec::new();
        for watch in call.look_at(wanted.collect(), Pace::Steady).await {
            let progress = watch.progress();
            let item = render::process::observed(&progress, &call.runs.transcript(&progress.run)?)?;
            let size = room.size_of(&item);
            if size > room.bytes() && !items.is_empty() {
                break;
            }
            room = room.less(size + BLOCK_BYTES);
            items.push(Item::Process(Box::new(item)));
        }
        let shown = self.offset.saturating_add(items.len());
        if shown < total {
            let next = format!("colab_process_list session={} offset={shown}", json!(session.name));
            items.push(Item::More { left_out: total - shown, total, next });
        }
        Ok(Reply::within(items, room))
    }
}
