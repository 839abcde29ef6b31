//! Operations on the process that carries a transfer by WebRTC. `peer` is the worker's id for it.

use std::collections::BTreeMap;

use model::SessionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Starts the WebRTC process. The attached buffer lists what to install if the runtime has no
/// aiortc.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StartPeer {
    pub peer: String,
    pub fingerprint: SessionId,
    /// For an upload, the name of the staging folder that it writes to.
    pub stage: Option<String>,
}

/// Gives the WebRTC process one SDP offer for each connection (lane), and returns its answers.
#[derive(Debug, Serialize, JsonSchema)]
pub struct AnswerOffers {
    pub peer: String,
    pub offers: Vec<String>,
    /// The receive window of each WebRTC connection, in bytes.
    pub window: usize,
    /// The URLs of the STUN and TURN servers.
    pub servers: Vec<String>,
    /// The user name for each TURN server, by URL. Its credential is the secret of the same name.
    pub usernames: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct PeerAnswers {
    pub answers: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct StopPeer {
    pub peer: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct StoppedPeer {
    /// Why the WebRTC process had failed, if it had.
    pub failure: Option<String>,
}
