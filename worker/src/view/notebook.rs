/// What only this kind of run has to show; null for any other.
pub fn details(_run: &store::Run) -> serde_json::Value {
    serde_json::Value::Null
}
