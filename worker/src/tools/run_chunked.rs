use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct RunChunked {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for RunChunked {
    const NAME: &str = "colab_run_chunked";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
