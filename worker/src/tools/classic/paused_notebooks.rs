use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::render;
use crate::render::Reply;
use crate::render::notebook::PausedSession;
use crate::tools::{Call, Effect, Tool};

/// List paused sessions. To discard one, call colab_stop with its name.
#[derive(Deserialize, JsonSchema)]
pub struct PausedNotebooks {}

impl Tool for PausedNotebooks {
    const NAME: &str = "colab_paused_notebooks";
    const EFFECT: Effect = Effect::Reads;
    type Output = Vec<PausedSession>;

    async fn call(self, call: &Call) -> Result<Reply<Vec<PausedSession>>> {
        let pauses = call.sessions.pauses()?.into_iter().filter(|(pause, _)| !pause.is_over);
        let views = pauses.map(|(pause, stopped)| render::notebook::pause(&pause, &stopped));
        Ok(Reply::new(views.collect()))
    }
}
