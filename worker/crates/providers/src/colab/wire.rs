//! The JSON of Colab's `/tun/m` routes, and its conversion to our types.

use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result, Secret};
use model::{Accelerator, Access, Hardware, Runtime, Server};
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use uuid::Uuid;

use crate::Capacity;

pub const SERVER: &str = "Colab";
const PROXY_TOKEN_HEADER: &str = "X-Colab-Runtime-Proxy-Token";
/// The token lifetime to assume if Colab gives none. Tokens are known to last an hour.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// These accelerators have only one machine shape, so Google's clients do not ask for a shape.
const ONE_SHAPE: [&str; 3] = ["L4", "V5E1", "V6E1"];

/// The query of the `assign` route.
pub fn assign_query(key: Uuid, hardware: &Hardware) -> Vec<(&'static str, String)> {
    let accelerator = &hardware.accelerator;
    let mut query = vec![
        // Colab finds an assignment again by this "notebook hash".
        ("nbh", format!("{:.<44}", key.to_string().replace('-', "_"))),
        ("variant", accelerator.variant().to_owned()),
        ("accelerator", accelerator.model().to_owned()),
    ];
    if hardware.high_memory && !ONE_SHAPE.contains(&accelerator.model()) {
        query.push(("shape", "hm".to_owned()));
    }
    query
}

#[derive(Deserialize)]
pub struct Xsrf {
    pub token: Secret,
}

/// A runtime in Colab's list of assignments, or the reply to a GET or POST of `assign`. Any field
/// may be absent.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignment {
    pub endpoint: Option<String>,
    pub accelerator: Option<String>,
    variant: Value,
    machine_shape: Value,
    runtime_proxy_info: Option<Proxy>,
    pub outcome: Option<i64>,
    /// An XSRF token, sent instead of the other fields when the allocation key has no runtime yet.
    pub token: Option<Secret>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Proxy {
    token: Option<Secret>,
    url: Option<String>,
    #[serde(default)]
    token_expires_in_seconds: Value,
}

impl Assignment {
    pub fn endpoint(&self) -> Option<&str> {
        self.endpoint.as_deref().filter(|endpoint| !endpoint.is_empty())
    }

    pub fn runtime(&self) -> Result<Runtime> {
        let endpoint =
            self.endpoint().ok_or_else(|| invalid("an assignment with no `endpoint`"))?;
        let lacks = |field| invalid(&format!("no `runtimeProxyInfo{field}` for {endpoint}"));
        let proxy = self.runtime_proxy_info.as_ref().ok_or_else(|| lacks(""))?;
        let token = proxy.token.clone().filter(|token| !token.expose().is_empty());
        let token = token.ok_or_else(|| lacks(".token"))?;
        let url = Url::parse(proxy.url.as_ref().ok_or_else(|| lacks(".url"))?).ok();
        let url = url
            .filter(base::http::is_confidential)
            .ok_or_else(|| invalid(&format!("an address for {endpoint} that is not https")))?;
        let lifetime = number(&proxy.token_expires_in_seconds)
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let expires_at = time::from_now(lifetime.unwrap_or(ASSUMED_LIFETIME));
        Ok(runtime(endpoint, self.hardware(), url, token, expires_at))
    }

    fn hardware(&self) -> Hardware {
        let model = self.accelerator.as_deref().filter(|model| !model.is_empty());
        let is_plain = self.variant == 0 || self.variant == "DEFAULT";
        let unnamed = if is_plain { "NONE" } else { "UNKNOWN" };
        Hardware {
            accelerator: Accelerator::reported(model.unwrap_or(unnamed)),
            high_memory: number(&self.machine_shape) == Some(1.0),
        }
    }
}

pub fn runtime(
    endpoint: &str,
    hardware: Hardware,
    url: Url,
    token: Secret,
    expires_at: Timestamp,
) -> Runtime {
    Runtime {
        traits: model::Traits { serves_files: true, ..Default::default() },
        endpoint: endpoint.to_owned(),
        hardware,
        server: Server::new(url, Access::Header { name: PROXY_TOKEN_HEADER.to_owned(), token }),
        token_expires_at: Some(expires_at),
        root: Some("/content".to_owned()),
    }
}

/// Colab's list of an account's runtimes. The field is required, so `{}` never reads as "none".
#[derive(Deserialize)]
pub struct Assignments {
    pub assignments: Vec<Assignment>,
}

impl Assignments {
    /// Fails if any entry is unreadable, since a skipped entry would look like a runtime that has
    /// gone.
    pub fn runtimes(&self) -> Result<Vec<Runtime>> {
        self.assignments.iter().map(Assignment::runtime).collect()
    }
}

#[derive(Deserialize)]
pub struct Propagation {
    #[serde(default)]
    pub success: bool,
    pub unauthorized_redirect_uri: Option<Url>,
}

/// Parses the reply of Colab's `ccu-info` route. It is only informational, so fields
/// may be missing.
pub fn capacity(info: &Value) -> Capacity {
    let models = |fields: [&str; 2]| {
        let listed = fields.into_iter().filter_map(|field| info[field].as_array()).flatten();
        let names = listed.filter_map(Value::as_str).map(Accelerator::reported);
        names.map(|accelerator| accelerator.name().to_owned()).collect::<Vec<_>>()
    };
    let free = &info["freeCcuQuotaInfo"];
    let refill = number(&free["nextRefillTimestampSec"]);
    Capacity {
        eligible: [vec!["CPU".to_owned()], models(["eligibleGpus", "eligibleTpus"])].concat(),
        ineligible: models(["ineligibleGpus", "ineligibleTpus"]),
        balance: number(&info["currentBalance"]),
        burn_rate: number(&info["consumptionRateHourly"]),
        free_units: number(&free["remainingTokens"]).map(|thousandths| thousandths / 1000.0),
        free_units_refill_at: refill
            .and_then(|seconds| Timestamp::from_second(seconds as i64).ok()),
        ..Capacity::default()
    }
}

/// Reads a number, or a string that holds one, as Google's JSON writes 64-bit integers as strings.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

pub fn invalid(what: &str) -> Error {
    Error::new(Code::ProviderReplyInvalid, format!("{SERVER} answered with {what}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::colab::web::reply;

    fn entry() -> Value {
        json!({
            "endpoint": "gpu-a100-hm-abc", "accelerator": "A100", "variant": 1, "machineShape": 1,
            "runtimeProxyInfo": {"token": "p1", "tokenExpiresInSeconds": 3600, "url": "https://a.example"},
        })
    }

    fn listed(body: Value) -> Result<Vec<Runtime>> {
        reply(200, body).json::<Assignments>(SERVER)?.runtimes()
    }

    #[test]
    fn a_request_is_spelled_as_googles_cli_spells_it() {
        let key = Uuid::try_parse("0123456789abcdef0123456789abcdef").unwrap();
        let query = |name, high_memory| {
            let hardware = Hardware { accelerator: Accelerator::reported(name), high_memory };
            assign_query(key, &hardware).into_iter().map(|pair| pair.1).collect::<Vec<_>>()
        };
        assert_eq!(
            query("CPU", false),
            ["01234567_89ab_cdef_0123_456789abcdef........", "DEFAULT", "NONE"]
        );
        assert_eq!(query("T4", true)[1..], ["GPU", "T4", "hm"]);
        assert_eq!(query("L4", true)[1..], ["GPU", "L4"]);
        assert_eq!(query("V6E1", true)[1..], ["TPU", "V6E1"]);
    }

    #[test]
    fn one_bad_entry_spoils_the_listing_and_never_reads_as_gone() {
        let changed = |pointer, value| {
            let mut bad = entry();
            *bad.pointer_mut(pointer).unwrap() = value;
            json!({"assignments": [entry(), bad]})
        };
        for body in [
            json!({}),
            json!([]),
            json!({"assignments": null}),
            changed("", json!(null)),
            changed("/endpoint", json!("")),
            changed("/runtimeProxyInfo", json!(null)),
            changed("/runtimeProxyInfo/token", json!(7)),
            changed("/runtimeProxyInfo/url", json!("http://a.example")),
        ] {
            assert_eq!(
                listed(body.clone()).unwrap_err().code(),
                Code::ProviderReplyInvalid,
                "{body}"
            );
        }
        assert_eq!(listed(json!({"assignments": []})).unwrap(), []);
    }

    #[test]
    fn hardware_is_what_colab_says_even_if_new_or_unsaid() {
        let hardware = |changes: Value| {
            let mut entry = entry();
            entry.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            listed(json!({"assignments": [entry]})).unwrap()[0].hardware.to_string()
        };
        assert_eq!(hardware(json!({})), "A100 (high memory)");
        assert_eq!(hardware(json!({"accelerator": "b200", "machineShape": null})), "B200");
        assert_eq!(hardware(json!({"accelerator": null, "machineShape": 0})), "UNKNOWN");
        assert_eq!(hardware(json!({"accelerator": null, "machineShape": 0, "variant": 0})), "CPU");
    }

    #[test]
    fn capacity_reads_what_is_there() {
        let read = capacity(&json!({
            "currentBalance": 42.5, "eligibleGpus": ["T4"], "eligibleTpus": ["V5E1"],
            "ineligibleGpus": ["H100"],
            "freeCcuQuotaInfo": {"remainingTokens": "6000", "nextRefillTimestampSec": 1800000000},
        }));
        assert_eq!(
            serde_json::to_value(read).unwrap(),
            json!({
                "eligible": ["CPU", "T4", "V5E1"], "ineligible": ["H100"], "balance": 42.5,
                "free_units": 6.0, "free_units_refill_at": "2027-01-15T08:00:00Z",
            })
        );
    }
}
