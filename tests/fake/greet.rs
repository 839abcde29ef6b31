//! A tool that a test adds to a copy of the worker.

use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::tools::{Call, Effect, Tool};
use crate::render::Reply;

/// Greets someone.
#[derive(Deserialize, JsonSchema)]
pub struct Greet {
    /// Whom to greet.
    name: String,
}

impl Tool for Greet {
    const NAME: &str = "colab_greet";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, _: &Call) -> Result<Reply> {
        Ok(Reply::new(json!({"greeting": format!("Hello, {}", self.name)})))
    }
}
