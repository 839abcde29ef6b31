//! JSON-RPC lines. Payloads pass through as the sender wrote them; only ids are rewritten.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;

#[derive(Debug)]
pub enum Message {
    Request { id: Value, body: Body },
    Notification(Body),
    Response { id: Value, outcome: Outcome },
}

#[derive(Debug)]
pub struct Body {
    pub method: String,
    /// An object, or null if the message has no parameters.
    pub params: Value,
    raw_params: Option<Box<RawValue>>,
}

#[derive(Debug)]
pub enum Outcome {
    Result(Box<RawValue>),
    Error(Box<RawValue>),
}

#[derive(Debug, PartialEq)]
pub struct Malformed {
    /// The request's id, or null if it could not be read.
    pub id: Value,
    pub code: i32,
    pub problem: String,
}

/// Detects a repeated `_meta` key. A `Value` keeps the last one, but rmcp's structs refuse it.
#[derive(Deserialize)]
struct Meta {
    _meta: Option<IgnoredAny>,
}

impl Message {
    /// Refuses every message that rmcp would drop or answer without an id, such as one with a lone
    /// surrogate or deep nesting. If it were forwarded, such a request would never be answered.
    pub fn parse(line: &[u8]) -> Result<Self, Malformed> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let mut fields = fields(line)?;
        let id = fields.get("id").map(|id| serde_json::from_str(id.get()).unwrap_or(Value::Null));
        let refuse = |code, problem: &str| Malformed {
            id: id.clone().filter(is_id).unwrap_or_default(),
            code,
            problem: problem.to_owned(),
        };

        if !fields.contains_key("method") {
            let outcome = match (fields.remove("result"), fields.remove("error")) {
                (Some(result), _) => Outcome::Result(result.to_owned()),
                (None, Some(error)) => Outcome::Error(error.to_owned()),
                (None, None) => return Err(refuse(INVALID_REQUEST, "`method` is missing")),
            };
            return Ok(Self::Response { id: id.unwrap_or_default(), outcome });
        }

        let mut whole: Value =
            serde_json::from_slice(line).map_err(|error| match error.to_string() {
                cause if cause.starts_with("recursion limit") => {
                    refuse(PARSE_ERROR, "a message may nest at most 127 deep")
                }
                cause => refuse(PARSE_ERROR, &format!("not valid JSON: {cause}")),
            })?;
        let params = whole["params"].take();
        let invalid = |problem| Err(refuse(INVALID_REQUEST, problem));
        let Some(method) = whole["method"].as_str() else {
            return invalid("`method` must be a string");
        };
        if whole["jsonrpc"] != "2.0" {
            return invalid("`jsonrpc` must be \"2.0\"");
        }
        if [&params, &params["_meta"]].iter().any(|part| !part.is_object() && !part.is_null()) {
            return invalid("`params` and its `_meta` must be objects");
        }
        let raw_params = params.is_object().then(|| fields["params"].to_owned());
        if raw_params.as_ref().is_some_and(|raw| Meta::deserialize(&**raw).is_err()) {
            return invalid("`params` has `_meta` more than once");
        }
        let body = Body { method: method.to_owned(), params, raw_params };
        match &id {
            None => Ok(Self::Notification(body)),
            Some(id) if is_id(id) => Ok(Self::Request { id: id.clone(), body }),
            Some(_) => invalid("`id` must be a string or a number"),
        }
    }
}

fn fields(line: &[u8]) -> Result<BTreeMap<String, &RawValue>, Malformed> {
    serde_json::from_slice(line).map_err(|error| {
        let (code, problem) = if error.is_data() {
            (INVALID_REQUEST, "a line must hold one JSON object; batches are not supported".into())
        } else {
            (PARSE_ERROR, format!("not valid JSON: {error}"))
        };
        // Try to recover the id: it is still readable if the only fault is bad UTF-8 in a string.
        let lossy: Value = serde_json::from_str(&String::from_utf8_lossy(line)).unwrap_or_default();
        Malformed { id: Some(lossy["id"].clone()).filter(is_id).unwrap_or_default(), code, problem }
    })
}

pub fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_number()
}

impl Body {
    pub fn new(method: &str, params: Value) -> Self {
        Self { method: method.to_owned(), raw_params: Some(raw(&params)), params }
    }

    pub fn request(&self, id: u64) -> String {
        self.line(&format!("\"id\":{id},"))
    }

    pub fn notification(&self) -> String {
        self.line("")
    }

    fn line(&self, id: &str) -> String {
        let method = Value::from(self.method.as_str());
        match &self.raw_params {
            Some(params) => {
                format!("{{\"jsonrpc\":\"2.0\",{id}\"method\":{method},\"params\":{params}}}\n")
            }
            None => format!("{{\"jsonrpc\":\"2.0\",{id}\"method\":{method}}}\n"),
        }
    }
}

impl Outcome {
    pub fn result(result: &Value) -> Self {
        Self::Result(raw(result))
    }

    pub fn error(code: i32, message: &str, data: Option<Value>) -> Self {
        let mut error = json!({"code": code, "message": message});
        if let Some(data) = data {
            error["data"] = data;
        }
        Self::Error(raw(&error))
    }

    pub fn response(&self, id: &Value) -> String {
        let (name, payload) = match self {
            Self::Result(result) => ("result", result),
            Self::Error(error) => ("error", error),
        };
        format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"{name}\":{payload}}}\n")
    }
}

fn raw(value: &Value) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("a Value always serializes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payloads_pass_through_untouched() {
        let params = r#"{"b": 1.10, "a": 123456789012345678901234567890}"#;
        let line = format!(
            "\u{feff}{{\"params\":{params},\"method\":\"m\",\"jsonrpc\":\"2.0\",\"id\":\"x\"}}\r\n"
        );
        let Ok(Message::Request { id, body }) = Message::parse(line.as_bytes()) else { panic!() };
        assert_eq!(id, "x");
        let expected =
            format!("{{\"jsonrpc\":\"2.0\",\"id\":4,\"method\":\"m\",\"params\":{params}}}\n");
        assert_eq!(body.request(4), expected);
    }

    #[test]
    fn a_message_may_nest_as_deep_as_its_refusal_says() {
        let nested = |depth: usize| {
            let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
            Message::parse(
                format!(r#"{{"jsonrpc":"2.0","method":"m","a":{open}{close}}}"#).as_bytes(),
            )
        };
        assert!(nested(127).is_ok() && nested(128).unwrap_err().problem.contains("127"));
    }

    #[test]
    fn a_refusal_keeps_the_id_whenever_it_can_be_read() {
        let with = |rest: &[u8]| [br#"{"jsonrpc":"2.0","id":7,"#, rest, b"}"].concat();
        let deep =
            format!(r#""method":"m","params":{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        for (line, id, code) in [
            (b"garbage".to_vec(), Value::Null, PARSE_ERROR),
            (b"[{\"id\":7}]".to_vec(), Value::Null, INVALID_REQUEST),
            (br#"{"jsonrpc":"2.0","id":{},"method":"m"}"#.to_vec(), Value::Null, INVALID_REQUEST),
            (br#"{"id":7,"method":"m"}"#.to_vec(), json!(7), INVALID_REQUEST),
            (with(br#""method":"m","params":{"a":"\ud800"}"#), json!(7), PARSE_ERROR),
            (with(b"\"method\":\"m\",\"params\":{\"a\":\"\xff\"}"), json!(7), PARSE_ERROR),
            (with(deep.as_bytes()), json!(7), PARSE_ERROR),
            (with(br#""method":3"#), json!(7), INVALID_REQUEST),
            (with(br#""method":"m","params":[]"#), json!(7), INVALID_REQUEST),
            (with(br#""method":"m","params":{"_meta":1}"#), json!(7), INVALID_REQUEST),
            (with(br#""method":"m","params":{"_meta":{},"_meta":{}}"#), json!(7), INVALID_REQUEST),
            (with(br#""params":{}"#), json!(7), INVALID_REQUEST),
        ] {
            let refusal = Message::parse(&line).unwrap_err();
            assert_eq!((refusal.id, refusal.code), (id, code), "{}", line.escape_ascii());
        }
    }
}
