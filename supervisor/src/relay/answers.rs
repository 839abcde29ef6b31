//! The answers and notifications that the supervisor writes itself, for MCP versions with and
//! without `initialize`.

use protocol::{CONNECTOR_TOOL, tool_error};
use serde_json::{Map, Value, json};

use super::state::{Call, Exit, Kind, LISTS, Relay};
use crate::message::Outcome;

pub(super) const VERSIONS: [&str; 5] =
    ["2024-11-05", "2025-03-26", "2025-06-18", HANDSHAKE_VERSION, MODERN_VERSION];

/// The newest MCP version whose connections begin with `initialize`.
pub const HANDSHAKE_VERSION: &str = "2025-11-25";

/// The first MCP version without `initialize`.
pub(super) const MODERN_VERSION: &str = "2026-07-28";

pub(super) const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
const WORKER_ERROR: i32 = -32001;

impl Relay {
    /// Answers a call without a worker: the handshake and tool list directly, others with an error.
    pub(super) fn answer_alone(&mut self, call: Call) {
        match &call.kind {
            Kind::Initialize(params) => {
                let version = params["protocolVersion"]
                    .as_str()
                    .filter(|asked| VERSIONS.contains(asked) && *asked < MODERN_VERSION)
                    .unwrap_or(HANDSHAKE_VERSION);
                let mut result = self.description();
                result["protocolVersion"] = version.into();
                result["serverInfo"] = server_info();
                let mut params = params.clone();
                params["protocolVersion"] = version.into();
                self.handshake = Some(params);
                self.replay_handshake();
                self.answer(call, &Outcome::result(&result));
            }
            Kind::Discover => {
                let mut result = self.description();
                result["supportedVersions"] = json!(VERSIONS);
                result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info()});
                self.answer_with(Call { modern: true, ..call }, result);
            }
            Kind::ListTools { first_page } => {
                let tools = Vec::from_iter(first_page.then_some(&self.connector_tool));
                self.answer_with(call, json!({"tools": tools}));
            }
            _ => {
                let reason = self.failure.as_deref().unwrap_or("none has started in time");
                self.answer_failure(
                    call,
                    "worker_unavailable",
                    &format!("there is no worker, so the call was not sent: {reason}"),
                    &format!("Call {CONNECTOR_TOOL} for its status; action `reload` or `rollback` repairs it."),
                    json!({"request_submission": "not_submitted"}),
                );
            }
        }
    }

    /// Answers, with an "outcome unknown" error, a call that a worker may have read
    /// before it exited.
    pub(super) fn answer_lost(&mut self, call: Call, exit: &Exit, hint: Option<&str>) {
        self.answer_failure(
            call,
            "colab_mcp_worker_exited_response_unknown",
            &format!(
                "the worker {} before it answered; work that it had started goes on",
                exit.cause
            ),
            hint.unwrap_or("Check whether the call took effect before repeating it."),
            json!({"request_submission": "outcome_unknown", "worker_returncode": exit.code}),
        );
    }

    /// Forwards a worker's tool list, adding `colab_connector` to the first page. If the result has
    /// no list, the client gets `colab_connector` alone.
    pub(super) fn answer_list(&mut self, call: Call, first_page: bool, outcome: &Outcome) {
        let (Outcome::Result(result), true) = (outcome, first_page) else {
            return self.answer(call, outcome);
        };
        let mut result: Value = serde_json::from_str(result.get()).unwrap_or_default();
        let Some(tools) = result.get_mut("tools").and_then(Value::as_array_mut) else {
            return self.answer_alone(call);
        };
        tools.push(self.connector_tool.clone());
        self.answer(call, &Outcome::result(&result));
    }

    pub(super) fn answer_with(&mut self, call: Call, mut result: Value) {
        if call.modern {
            result["resultType"] = "complete".into();
            if matches!(call.kind, Kind::Discover | Kind::ListTools { .. }) {
                // Forbid caching, since a reload may change these results at any moment.
                result["ttlMs"] = 0.into();
                result["cacheScope"] = "private".into();
            }
        }
        self.answer(call, &Outcome::result(&result));
    }

    pub(super) fn announce_change(&mut self, list: &'static str) {
        let subscribed =
            |call: &&Call| matches!(&call.kind, Kind::Listen { lists } if lists.contains(&list));
        let tagged = |call: &Call| json!({"_meta": {SUBSCRIPTION_KEY: call.id}});
        let mut audience: Vec<_> = self.own.values().filter(subscribed).map(tagged).collect();
        audience.extend(self.handshake.is_some().then(|| json!({})));
        for params in audience {
            self.notify_client(&format!("notifications/{list}/list_changed"), params);
        }
    }

    fn answer_failure(
        &mut self,
        call: Call,
        code: &str,
        message: &str,
        hint: &str,
        details: Value,
    ) {
        let fields = details.as_object().cloned().unwrap_or_default();
        let text = tool_error::text(code, message, hint, fields);
        if call.kind == Kind::CallTool {
            let result = json!({"content": [{"type": "text", "text": text}], "isError": true});
            self.answer_with(call, result);
        } else {
            self.answer(call, &Outcome::error(WORKER_ERROR, &text, Some(details)));
        }
    }

    /// The worker's capabilities and instructions, without capabilities that a reload would break.
    fn description(&self) -> Value {
        let info = self.info.as_ref().unwrap_or(&Value::Null);
        let mut capabilities = info["capabilities"].as_object().cloned().unwrap_or_else(Map::new);
        // The state of these capabilities would live in a worker, and be lost with it. `tasks` is
        // the 2025 form; the extension that replaced it is passed on.
        capabilities.shift_remove("logging");
        capabilities.shift_remove("tasks");
        for list in LISTS.into_iter().filter(|list| self.offers(list)) {
            capabilities.insert(list.into(), json!({"listChanged": true}));
        }
        let mut description = json!({"capabilities": capabilities});
        if self.info.is_none() {
            let text = format!(
                "The worker has not started. {CONNECTOR_TOOL} says why, and can rebuild it."
            );
            description["instructions"] = text.into();
        } else if info["instructions"].is_string() {
            description["instructions"] = info["instructions"].clone();
        }
        description
    }
}

fn server_info() -> Value {
    json!({"name": "colab-mcp", "version": env!("CARGO_PKG_VERSION")})
}
