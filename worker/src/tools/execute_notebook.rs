use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct ExecuteNotebook {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for ExecuteNotebook {
    const NAME: &str = "colab_execute_notebook";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
