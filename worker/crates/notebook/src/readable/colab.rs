//! The types of output that only Colab's page understands.

use serde_json::Value;

pub const DISPLAY_DATA: &str = "application/vnd.colab-display-data+json";
/// Sent beside a value's own text, to tell the page which buttons to offer.
pub const INTRINSIC: &str = "application/vnd.google.colaboratory.intrinsic+json";

/// What the page says when pip has replaced a package that the kernel had imported.
pub fn pip_warning(data: &Value) -> Option<String> {
    let packages = data["pip_warning"]["packages"].as_array()?;
    let names: Vec<&str> = packages.iter().filter_map(Value::as_str).collect();
    Some(format!(
        "Warning: pip replaced packages that this kernel had already imported: {}. The kernel \
        keeps the old versions until it is restarted (colab_kernel action=restart).",
        names.join(", ")
    ))
}
