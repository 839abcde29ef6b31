//! What the client sends, and the notifications that it is owed.

use protocol::CONNECTOR_TOOL;
use serde_json::{Value, json};

use super::answers::{MODERN_VERSION, SUBSCRIPTION_KEY, VERSIONS};
use super::state::{CANCELLED, Call, Effect, Kind, LISTS, PROGRESS, Relay, Ticket};
use crate::message::{Body, Malformed, Message, Outcome};

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const UNSUPPORTED_VERSION: i32 = -32022;

impl Relay {
    pub(super) fn client_sent(&mut self, message: Result<Message, Malformed>) {
        match message {
            Ok(Message::Request { id, body }) => self.request(id, body),
            Ok(Message::Notification(body)) => match body.method.as_str() {
                CANCELLED => self.cancel(body.params),
                "notifications/initialized" => {}
                _ => self.notify_active(body.notification()),
            },
            Ok(Message::Response { id, outcome }) => self.answer_question(&id, &outcome),
            Err(Malformed { id, code, problem }) => {
                let line = Outcome::error(code, &problem, None).response(&id);
                self.effects.push(Effect::ToClient(line));
            }
        }
    }

    fn request(&mut self, id: Value, mut body: Body) {
        let ticket = self.ticket();
        let version = body.params["_meta"][VERSION_KEY].as_str();
        let mut call = Call {
            id,
            kind: Kind::Other,
            modern: version.is_some_and(|version| version >= MODERN_VERSION),
            progress_token: body.params["_meta"]["progressToken"].clone(),
            line: body.request(ticket),
            hold_until: None,
        };
        if let Some(version) = version.filter(|version| !VERSIONS.contains(version)) {
            let data = json!({"requested": version, "supported": VERSIONS});
            let message = "Unsupported protocol version";
            return self.answer(call, &Outcome::error(UNSUPPORTED_VERSION, message, Some(data)));
        }

        call.kind = match body.method.as_str() {
            "ping" => return self.answer_with(call, json!({})),
            "subscriptions/listen" => return self.listen(ticket, call, &body.params),
            "tools/call" if body.params["name"] == CONNECTOR_TOOL => {
                call.kind = Kind::Connector;
                self.own.insert(ticket, call);
                let arguments = body.params["arguments"].take();
                return self.effects.push(Effect::Connector { ticket, arguments });
            }
            "initialize" => Kind::Initialize(body.params),
            "server/discover" => Kind::Discover,
            "tools/list" => Kind::ListTools { first_page: body.params["cursor"].is_null() },
            "tools/call" => Kind::CallTool,
            "tasks/get" | "tasks/update" | "tasks/cancel" => Kind::Task,
            _ => Kind::Other,
        };
        self.route(ticket, call);
    }

    /// Handles a client's cancellation. The call is forgotten at once, as it will get no answer.
    fn cancel(&mut self, params: Value) {
        self.held.retain(|_, call| call.id != params["requestId"]);
        self.own.retain(|_, call| call.id != params["requestId"]);
        self.cancel_at_workers(params);
    }

    /// Handles `subscriptions/listen` in the relay itself. A subscription never ends, so a worker
    /// that held one could never finish its calls after a reload.
    fn listen(&mut self, ticket: Ticket, mut call: Call, params: &Value) {
        let key = |list: &str| format!("{list}ListChanged");
        let lists: Vec<_> = LISTS
            .into_iter()
            .filter(|list| self.offers(list) && params["notifications"][key(list)] == true)
            .collect();
        let accepted: serde_json::Map<_, _> =
            lists.iter().map(|list| (key(list), true.into())).collect();
        let params = json!({"_meta": {SUBSCRIPTION_KEY: call.id}, "notifications": accepted});
        self.notify_client("notifications/subscriptions/acknowledged", params);
        call.kind = Kind::Listen { lists };
        self.own.insert(ticket, call);
    }

    pub(super) fn end_subscriptions(&mut self) {
        let listening = |_: &Ticket, call: &mut Call| matches!(call.kind, Kind::Listen { .. });
        for (_, call) in self.own.extract_if(.., listening).collect::<Vec<_>>() {
            let result = json!({"_meta": {SUBSCRIPTION_KEY: call.id}});
            self.answer_with(call, result);
        }
    }

    pub(super) fn connector_progress(&mut self, ticket: Ticket, seconds: f64, message: &str) {
        if let Some(Call { progress_token, .. }) = self.own.get(&ticket)
            && !progress_token.is_null()
        {
            let params =
                json!({"progressToken": progress_token, "progress": seconds, "message": message});
            self.notify_client(PROGRESS, params);
        }
    }
}
