//! Faults that a test calls up for the next requests to a route.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::StandIn;
use crate::eventually;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Authorize,
    Token,
    TokenInfo,
    Revoke,
    AssignGet,
    AssignPost,
    Assignments,
    UnassignGet,
    UnassignPost,
    KeepAlive,
    CcuInfo,
    PropagationGet,
    PropagationPost,
    /// The page behind a runtime's consent link.
    Consent,
    /// `POST /api/kernels` on a runtime.
    KernelStart,
    /// The opening of a WebSocket on a runtime.
    Socket,
    /// Any other request to a runtime.
    Runtime,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Fault {
    /// No fault: lets requests by, so that the next fault hits a later one.
    Pass,
    /// Gives this answer, after doing the work if `act`.
    Answer { status: u16, headers: Vec<(String, String)>, body: String, act: bool },
    /// Does the work, and leaves a field, such as `runtimeProxyInfo.url`, out of
    /// the answer. A path through a list applies to every item.
    Omit { field: String },
    /// Neither acts nor answers. On release it hangs up.
    Hang,
    /// Hangs up without acting.
    Disconnect,
    /// Acts, then hangs up.
    LoseAnswer,
    /// Waits for release, then acts, even if the client has gone.
    HoldBefore,
    /// Acts, and answers only on release.
    HoldAfter,
}

impl Fault {
    /// This status with an empty body, and nothing done.
    pub fn status(status: u16) -> Self {
        Self::answer(status, &[], "")
    }

    /// This status with an empty body, though the work was done.
    pub fn status_after_acting(status: u16) -> Self {
        Self::Answer { status, headers: Vec::new(), body: String::new(), act: true }
    }

    /// A web page where JSON was expected.
    pub fn html(status: u16) -> Self {
        let page = "<!DOCTYPE html><html><title>Error</title><p>Try again later.</p></html>";
        Self::answer(status, &[("Content-Type", "text/html; charset=utf-8")], page)
    }

    /// 429 with `Retry-After`.
    pub fn retry_after(seconds: u32) -> Self {
        Self::answer(429, &[("Retry-After", &seconds.to_string())], "")
    }

    pub fn omit(field: &str) -> Self {
        Self::Omit { field: field.to_owned() }
    }

    /// This answer, and nothing done.
    pub fn answer(status: u16, headers: &[(&str, &str)], body: &str) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self::Answer { status, headers, body: body.to_owned(), act: false }
    }
}

/// A fault in waiting. Dropping the handle leaves it in place.
pub struct Injected {
    standin: StandIn,
    id: usize,
}

/// Faults on one route take their turns in the order they were injected.
impl StandIn {
    /// For the next request.
    pub fn inject(&self, route: Route, fault: Fault) -> Injected {
        self.inject_times(route, fault, 1)
    }

    pub fn inject_times(&self, route: Route, fault: Fault, times: usize) -> Injected {
        self.injected(json!({"route": route, "fault": fault, "times": times}))
    }

    /// For every request until [`Injected::release`].
    pub fn inject_always(&self, route: Route, fault: Fault) -> Injected {
        self.injected(json!({"route": route, "fault": fault, "times": null}))
    }

    /// For the next WebSocket message from a client that contains `text`. To act
    /// is to deliver it; a hold also holds what follows it on that socket, and
    /// `HoldAfter` all that the kernel sends back.
    pub fn inject_on_message(&self, text: &str, fault: Fault) -> Injected {
        assert!(!matches!(fault, Fault::Answer { .. } | Fault::Omit { .. }), "that needs HTTP");
        self.injected(json!({"route": "message", "fault": fault, "times": 1, "containing": text}))
    }

    fn injected(&self, arguments: serde_json::Value) -> Injected {
        Injected { standin: self.clone(), id: self.ask("inject", arguments) }
    }
}

impl Injected {
    /// How many requests have met the fault. One that acts first counts once it has acted.
    pub fn hits(&self) -> usize {
        self.standin.ask("hits", json!({"fault": self.id}))
    }

    #[track_caller]
    pub fn wait_until_hit(&self) {
        eventually("a request meets the fault", || self.hits() > 0);
    }

    /// Withdraws the fault, and lets go of the requests that it holds.
    pub fn release(&self) {
        self.standin.ask("release", json!({"fault": self.id}))
    }
}
