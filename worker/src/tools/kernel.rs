use super::{Call, Effect, Tool};

/// Placeholder.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Kernel {
    /// Placeholder.
    _path: Option<String>,
}

impl Tool for Kernel {
    const NAME: &str = "colab_kernel";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, _call: &Call) -> base::Result<crate::reply::Reply> {
        unimplemented!()
    }
}
