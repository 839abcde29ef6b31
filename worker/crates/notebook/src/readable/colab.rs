//! The types of output that only Colab's page understands.

use serde_json::Value;

pub const DISPLAY_DATA: &str = "application/vnd.colab-display-data+json";
/// The MIME type that Colab sends beside a value's text, to tell its page which buttons to offer.
pub const INTRINSIC: &str = "application/vnd.google.colaboratory.intrinsic+json";

/// The warning that Colab's page shows when pip has replaced a package that the
/// kernel had imported.
pub fn pip_warning(data: &Value) -> Option<String> {
    let packages = data["pip_warning"]["packages"].as_array()?;
    let names: Vec<&str> = packages.iter().filter_map(Value::as_str).collect();
    Some(format!(
        "Warning: pip replaced packages that this kernel had already imported: {}. The kernel \
        keeps the old versions until it is restarted (colab_kernel action=restart).",
        names.join(", ")
    ))
}
