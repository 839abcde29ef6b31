//! Stored records as tools and subcommands show them.

pub mod chunked;
pub mod job;
pub mod notebook;
pub mod process;
pub mod run;
pub mod session;
pub mod transfer;

use serde_json::Value;

/// Adds `more`'s fields to an object, except those that are null.
pub fn add(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
}

/// Compute units as they are shown: estimates, to three places.
fn units(amount: f64) -> f64 {
    (amount * 1000.0).round() / 1000.0
}
