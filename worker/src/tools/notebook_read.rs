use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct NotebookRead {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for NotebookRead {
    const NAME: &str = "colab_notebook_read";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
