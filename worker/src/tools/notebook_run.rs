use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct NotebookRun {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for NotebookRun {
    const NAME: &str = "colab_notebook_run";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
