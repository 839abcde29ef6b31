//! What others rely on: the Python colab-mcp's tools and state, and those of our own release.

mod arguments;
mod errors;
mod newer_records;
mod release;
mod results;

use colab_mcp_tests::Value;

/// Asserts that each of these fields is there, if only as null. A dot leads inside a field.
#[track_caller]
fn assert_fields(reply: &Value, fields: &str) {
    let is_missing = |it: &&str| reply.pointer(&format!("/{}", it.replace('.', "/"))).is_none();
    let missing: Vec<&str> = fields.split_whitespace().filter(is_missing).collect();
    assert!(missing.is_empty(), "no {missing:?} in {reply}");
}

fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}
