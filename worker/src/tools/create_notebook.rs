use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct CreateNotebook {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for CreateNotebook {
    const NAME: &str = "colab_create_notebook";
    const EFFECT: Effect = Effect::Adds;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
