//! The answer to a tool call.

use serde_json::Value;

/// A whole JSON-RPC response.
#[derive(Clone, Debug)]
pub struct Reply {
    pub message: Value,
}

/// A tool error, parsed from its text `<code>: <JSON>`.
#[derive(Clone, Debug)]
pub struct ToolError {
    pub code: String,
    pub message: String,
    pub hint: String,
    /// The whole JSON object.
    pub details: Value,
}

impl Reply {
    /// The JSON-RPC `result`.
    #[track_caller]
    pub fn result(&self) -> &Value {
        match self.message.get("result") {
            Some(result) => result,
            None => panic!("expected a result, got {}", self.message),
        }
    }

    /// The JSON-RPC `error`.
    #[track_caller]
    pub fn rpc_error(&self) -> &Value {
        match self.message.get("error") {
            Some(error) => error,
            None => panic!("expected a JSON-RPC error, got {}", self.message),
        }
    }

    /// Whether this is a tool error or a JSON-RPC error.
    pub fn is_error(&self) -> bool {
        self.message.get("error").is_some() || self.message["result"]["isError"] == true
    }

    /// The size of the response as JSON, in bytes.
    pub fn size(&self) -> usize {
        self.message.to_string().len()
    }

    /// The content blocks of one type, such as `text` or `image`.
    #[track_caller]
    pub fn blocks(&self, kind: &str) -> Vec<&Value> {
        let content = self.result()["content"].as_array();
        content.into_iter().flatten().filter(|block| block["type"] == kind).collect()
    }

    /// The first text block.
    #[track_caller]
    pub fn text(&self) -> &str {
        match self.blocks("text").first().and_then(|block| block["text"].as_str()) {
            Some(text) => text,
            None => panic!("expected a text block, got {}", self.message),
        }
    }

    /// What a successful tool returned: an object, or an array for a list.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(!self.is_error(), "the call failed: {}", self.message);
        match &self.result()["structuredContent"]["result"] {
            list @ Value::Array(_) => list.clone(),
            _ => parse(self.text()),
        }
    }

    /// The tool error, which must have a code, a message and a hint.
    #[track_caller]
    pub fn error(&self) -> ToolError {
        assert!(self.result()["isError"] == true, "expected a tool error, got {}", self.message);
        let text = self.text();
        let Some((code, json)) = text.split_once(": ") else { panic!("no error code in: {text}") };
        let details = parse(json);
        assert_eq!(details["code"], code, "in {text}");
        let field = |name: &str| match details[name].as_str() {
            Some(value) if !value.is_empty() => value.to_owned(),
            _ => panic!("the error has no {name}: {text}"),
        };
        ToolError { code: code.to_owned(), message: field("message"), hint: field("hint"), details }
    }
}

#[track_caller]
fn parse(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => panic!("expected JSON ({error}), got: {text}"),
    }
}
