use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct PausedNotebooks {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for PausedNotebooks {
    const NAME: &str = "colab_paused_notebooks";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
