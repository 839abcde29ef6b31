use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct JobStart {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for JobStart {
    const NAME: &str = "colab_job_start";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
