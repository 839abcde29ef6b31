use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct ResumeNotebook {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for ResumeNotebook {
    const NAME: &str = "colab_resume_notebook";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
