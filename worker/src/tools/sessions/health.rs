use base::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::render::{Reply, add};
use crate::tools::{Call, Effect, Tool};

/// Whether the server is ready to start a session, with its version and providers. Uses no network.
#[derive(Deserialize, JsonSchema)]
pub struct Health {}

impl Tool for Health {
    const NAME: &str = "colab_health";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
        let settings = &call.settings;
        let signed_in = providers::signed_in(settings);
        let ready = !providers::needs_sign_in(&*call.provider(None)?.1, settings);
        let mut health = json!({
            "ready": ready,
            "signed_in": signed_in,
            "providers": settings.providers,
            "version": env!("CARGO_PKG_VERSION"),
            "platform": "cross-platform",
            "supported_operating_systems": ["Windows", "macOS", "Linux"],
            "tested_operating_systems": ["Linux"],
            "requires_wsl": false,
            "transport": "stdio",
            "interactive_auth_allowed": false,
            "self_repair": {
                "repository": "the source_root that colab_connector shows",
                "github_client": "gh-only",
                "missing_gh": "Ask the user before installing gh or publishing anything.",
            },
        });
        add(&mut health, json!({"next": (!ready).then(|| base::Code::NotSignedIn.hint())}));
        Ok(Reply::new(health))
    }
}
