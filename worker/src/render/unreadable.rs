//! How replies describe stored records that this version of colab-mcp cannot parse.

use base::Error;
use serde::Serialize;
use serde_json::Value;
use store::Unreadable;

const MOST_NAMED: usize = 5;

/// A row in the list of sessions for a stored session that cannot be parsed, with whichever fields
/// could be read.
#[derive(Serialize)]
pub struct Session {
    pub name: Option<String>,
    pub status: &'static str,
    pub provider: Option<String>,
    pub endpoint: Option<String>,
    /// Always null, as the provider cannot be asked about a session whose record is unreadable.
    pub active: (),
    pub active_error: Error,
}

/// Summarises the stored records that a status reply had to leave out because they cannot be
/// parsed.
#[derive(Serialize)]
pub struct Summary {
    count: usize,
    first: Vec<String>,
    hint: String,
}

pub fn session(record: &Unreadable) -> Session {
    let stored = &record.record;
    let text = |field: &Value| field.as_str().map(str::to_owned);
    Session {
        name: text(&stored["name"]),
        status: "unreadable",
        provider: text(&stored["provider"]),
        endpoint: text(&stored["runtime"]["endpoint"]),
        active: (),
        active_error: record.error(),
    }
}

pub fn summary(records: &[Unreadable]) -> Option<Summary> {
    let hint = records.first()?.error().hint().to_owned();
    let named = records.iter().take(MOST_NAMED).map(|it| it.error().message().to_owned());
    Some(Summary { count: records.len(), first: named.collect(), hint })
}
