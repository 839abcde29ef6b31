//! A tool that a test adds to a copy of the worker.

use base::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::render::Reply;
use crate::tools::{Call, Effect, Tool};

/// Greets someone.
#[derive(Deserialize, JsonSchema)]
pub struct Greet {
    /// Whom to greet.
    name: String,
}

/// The words that were said.
#[derive(Serialize)]
pub struct Greeting {
    greeting: String,
}

impl Tool for Greet {
    const NAME: &str = "colab_greet";
    const EFFECT: Effect = Effect::Reads;
    type Output = Greeting;

    async fn call(self, _: &Call) -> Result<Reply<Greeting>> {
        Ok(Reply::new(Greeting { greeting: format!("Hello, {}", self.name) }))
    }
}
