//! The compiler's errors, cut to what fits in a reply and is enough to fix them.

use std::path::Path;

use serde_json::{Value, json};

use crate::text::shorten;

/// Errors keep their source excerpt and suggestions until they total this many bytes.
const DETAILED_BYTES: usize = 5000;

/// Errors that do not fit with their details keep only their location and message, until all total
/// this many bytes. The rest are only counted.
const TOTAL_BYTES: usize = 8500;

#[derive(Default)]
pub struct Diagnostics {
    errors: Vec<Value>,
    bytes: usize,
    total: usize,
}

impl Diagnostics {
    /// Takes the `message` of one of cargo's `compiler-message` lines.
    pub fn add(&mut self, diagnostic: &Value) {
        let text = |name: &str| diagnostic[name].as_str().unwrap_or_default();
        if !text("level").starts_with("error") || text("message").starts_with("aborting due to") {
            return;
        }
        self.total += 1;
        let span = place(diagnostic);
        let brief = json!({
            "file": span["file_name"],
            "line": span["line_start"],
            "column": span["column_start"],
            "message": shorten(text("message"), 400),
        });
        let mut detailed = brief.clone();
        detailed["rendered"] = shorten(text("rendered").trim_end(), 1800).into();
        for (error, limit) in [(detailed, DETAILED_BYTES), (brief, TOTAL_BYTES)] {
            // Measure the error as it will be sent: as JSON inside a JSON string.
            let bytes = self.bytes + Value::from(error.to_string()).to_string().len();
            if bytes <= limit {
                self.bytes = bytes;
                return self.errors.push(error);
            }
        }
    }

    /// Returns the errors that fit in a reply, and the total number of errors.
    pub fn finish(self) -> (Vec<Value>, usize) {
        (self.errors, self.total)
    }
}

/// An error's primary span or, if that is inside another crate's macro, where the macro was used.
/// Only the workspace's own files have relative paths in the compiler's output.
fn place(diagnostic: &Value) -> &Value {
    let mut spans = diagnostic["spans"].as_array().into_iter().flatten();
    let primary = spans.find(|span| span["is_primary"] == true).unwrap_or(&Value::Null);
    std::iter::successors(Some(primary), |span| span["expansion"].get("span"))
        .find(|span| span["file_name"].as_str().is_some_and(|file| Path::new(file).is_relative()))
        .unwrap_or(primary)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_in_a_foreign_macro_is_placed_where_the_macro_was_used() {
        let used = json!({"file_name": "worker/src/a.rs", "line_start": 7, "column_start": 2});
        let foreign = std::env::temp_dir().join("macros.rs");
        let span = json!({"is_primary": true, "file_name": foreign, "expansion": {"span": used}});
        let mut diagnostics = Diagnostics::default();
        diagnostics.add(&json!({"level": "warning", "message": "unused", "spans": []}));
        diagnostics
            .add(&json!({"level": "error", "message": "m", "rendered": "r", "spans": [span]}));
        let error = json!({"file": "worker/src/a.rs", "line": 7, "column": 2, "message": "m", "rendered": "r"});
        assert_eq!(diagnostics.finish(), (vec![error], 1));
    }
}
