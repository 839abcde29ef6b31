//! Logs: one JSON line each on stderr, `{timestamp, level, logger, event, exception?}`.
//!
//! An event's message becomes `event`, and each of its other fields a key of its own:
//! `warn!(exception = %error, session = name, "keep-alive failed")`.

use std::fmt;
use std::io::Write;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::settings;

const LOG_LEVEL: &str = "COLAB_MCP_LOG_LEVEL";

/// Masks the secrets in a piece of text.
pub type Scrub = fn(&str) -> String;

/// Installs the logger, at `COLAB_MCP_LOG_LEVEL` (INFO) or, with `debug`, at DEBUG.
///
/// `scrub` masks secrets in every text before JSON escapes it; pass `str::to_owned` if there are
/// none. Crates not named `colab_mcp*` log only warnings and errors, since their lower levels quote
/// whole requests.
pub fn init(debug: bool, scrub: Scrub) {
    // Write each line in one call, so that several processes' lines do not interleave. Errors are
    // ignored, as a closed stderr is no reason to stop serving.
    init_with(debug, scrub, |line| drop(std::io::stderr().write_all(line.as_bytes())));
}

/// As [`init`], but each line is given to `write`.
pub fn init_with(debug: bool, scrub: Scrub, write: fn(String)) {
    let given = settings::variable(LOG_LEVEL).map(|text| text.to_string_lossy().into_owned());
    let named = given.as_deref().map_or(Some(LevelFilter::INFO), parse_level);
    let level = if debug { LevelFilter::DEBUG } else { named.unwrap_or(LevelFilter::INFO) };
    let filter =
        Targets::new().with_target("colab_mcp", level).with_default(level.min(LevelFilter::WARN));
    let subscriber = tracing_subscriber::registry().with(JsonLines { scrub, write }).with(filter);
    if tracing::subscriber::set_global_default(subscriber).is_ok() && named.is_none() {
        tracing::warn!(value = given, "{LOG_LEVEL} must be DEBUG, INFO, WARNING or ERROR");
    }
}

fn parse_level(text: &str) -> Option<LevelFilter> {
    match text.trim().to_ascii_uppercase().as_str() {
        "DEBUG" => Some(LevelFilter::DEBUG),
        "INFO" => Some(LevelFilter::INFO),
        "WARN" | "WARNING" => Some(LevelFilter::WARN),
        "ERROR" | "CRITICAL" => Some(LevelFilter::ERROR),
        _ => None,
    }
}

struct JsonLines {
    scrub: Scrub,
    write: fn(String),
}

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        (self.write)(line(event, self.scrub));
    }
}

fn line(event: &Event<'_>, scrub: Scrub) -> String {
    let level = match *event.metadata().level() {
        Level::WARN => "WARNING",
        level => level.as_str(),
    };
    let mut fields = Fields { map: Map::new(), scrub };
    fields.map.insert("timestamp".into(), format!("{:.3}", jiff::Timestamp::now()).into());
    fields.map.insert("level".into(), level.into());
    fields.map.insert("logger".into(), event.metadata().target().into());
    fields.map.insert("event".into(), "".into());
    event.record(&mut fields);
    format!("{}\n", Value::Object(fields.map))
}

struct Fields {
    map: Map<String, Value>,
    scrub: Scrub,
}

impl Fields {
    fn put(&mut self, field: &Field, value: impl Into<Value>) {
        if field.name() == "message" {
            self.map.insert("event".into(), value.into());
        } else {
            self.map.entry(field.name()).or_insert(value.into());
        }
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field, (self.scrub)(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.put(field, value);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    struct Capture(mpsc::Sender<String>);

    impl<S: Subscriber> Layer<S> for Capture {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            self.0.send(line(event, |text| text.replace("se\"cret", "***"))).unwrap();
        }
    }

    #[test]
    fn secrets_stay_out_of_a_line_even_where_json_would_escape_them() {
        let (sender, lines) = mpsc::channel();
        tracing::subscriber::with_default(
            tracing_subscriber::registry().with(Capture(sender)),
            || {
                tracing::warn!(exception = %"bad se\"cret", pid = 7, "sent\n{}", "se\"cret");
            },
        );
        let line = lines.recv().unwrap();
        assert_eq!(line.lines().count(), 1);
        let mut fields: Map<String, Value> = serde_json::from_str(&line).unwrap();
        let timestamp = fields.shift_remove("timestamp").unwrap();
        timestamp.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert_eq!(
            Value::Object(fields),
            serde_json::json!({
                "level": "WARNING",
                "logger": "colab_mcp_protocol::log::tests",
                "event": "sent\n***",
                "exception": "bad ***",
                "pid": 7,
            })
        );
    }
}
