use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct PauseNotebook {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for PauseNotebook {
    const NAME: &str = "colab_pause_notebook";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
