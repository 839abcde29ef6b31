use base::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render::Reply;
use crate::tools::{Call, Effect, Tool};

/// Whether the server is ready to start a session, with its version and providers. Uses no network.
#[derive(Deserialize, JsonSchema)]
pub struct Health {}

/// The server's readiness, and fixed facts about it.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct HealthReport {
    ready: bool,
    signed_in: bool,
    providers: Vec<String>,
    version: &'static str,
    platform: &'static str,
    supported_operating_systems: &'static [&'static str],
    tested_operating_systems: &'static [&'static str],
    requires_wsl: bool,
    transport: &'static str,
    interactive_auth_allowed: bool,
    self_repair: SelfRepair,
    next: Option<&'static str>,
}

/// Guidance for a calling model that wants to fix this server's own source code.
#[derive(Serialize)]
struct SelfRepair {
    repository: &'static str,
    github_client: &'static str,
    missing_gh: &'static str,
}

impl Tool for Health {
    const NAME: &str = "colab_health";
    const EFFECT: Effect = Effect::Reads;
    type Output = HealthReport;

    async fn call(self, call: &Call) -> Result<Reply<HealthReport>> {
        let settings = &call.settings;
        let signed_in = providers::signed_in(settings);
        let ready = !providers::needs_sign_in(&*call.provider(None)?.1, settings);
        Ok(Reply::new(HealthReport {
            ready,
            signed_in,
            providers: settings.providers.clone(),
            version: env!("CARGO_PKG_VERSION"),
            platform: "cross-platform",
            supported_operating_systems: &["Windows", "macOS", "Linux"],
            tested_operating_systems: &["Linux"],
            requires_wsl: false,
            transport: "stdio",
            interactive_auth_allowed: false,
            self_repair: SelfRepair {
                repository: "the source_root that colab_connector shows",
                github_client: "gh-only",
                missing_gh: "Ask the user before installing gh or publishing anything.",
            },
            next: (!ready).then(|| base::Code::NotSignedIn.hint()),
        }))
    }
}
