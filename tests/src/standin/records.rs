//! What a stand-in reports. Times are seconds since it started.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Route;

/// An assignment and the machine behind it.
#[derive(Clone, Debug, Deserialize)]
pub struct Vm {
    pub endpoint: String,
    pub account: String,
    pub nbh: String,
    /// `NONE` for a CPU.
    pub accelerator: String,
    pub high_memory: bool,
    /// The runtime proxy.
    pub url: String,
    /// Holds `content`, `tmp`, `home` and `venv`, the machine's own Python.
    pub folder: PathBuf,
    /// What `/content` is on Colab.
    pub content: PathBuf,
    /// `None` while it boots.
    pub boot_seconds: Option<f64>,
    /// `released`, `released_itself` or `reclaimed`, once it is no longer assigned.
    pub ended: Option<String>,
    /// Keep-alive pings accepted.
    pub pings: usize,
    /// WebSockets open now.
    pub sockets: usize,
    /// How many messages of each type clients have sent, dropped ones included.
    pub messages: BTreeMap<String, usize>,
    /// The `authtype`s whose credentials have been propagated to it.
    pub propagated: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub at: f64,
    pub route: Route,
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    /// With names in lower case.
    pub headers: BTreeMap<String, String>,
    /// `None` until answered, and for good if the answer is lost.
    pub status: Option<u16>,
    /// Whether it came through the CONNECT proxy.
    pub proxied: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Execution {
    pub at: f64,
    pub endpoint: String,
    pub kernel: String,
    pub code: String,
}

/// Totals over the link.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Traffic {
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub connections: u64,
}

/// The `outcome` of an assignment that is refused with status 200.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    NoQuota = 1,
    UsageSpent = 2,
    Blocked = 5,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// OAuth and `/tun/m`.
    ControlPlane,
    Runtimes,
    Both,
}
