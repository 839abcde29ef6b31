use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct NotebookEdit {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for NotebookEdit {
    const NAME: &str = "colab_notebook_edit";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
