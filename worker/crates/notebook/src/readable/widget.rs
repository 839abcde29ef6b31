//! Renders a widget's current state as text. Its display output holds only its initial repr.

use std::collections::HashSet;

use serde_json::Value;

use super::{readable, without_encoded_data};
use crate::{html, mime};

pub const WIDGET_VIEW: &str = "application/vnd.jupyter.widget-view+json";
pub const WIDGET_STATE: &str = "application/vnd.jupyter.widget-state+json";

/// The text of the widget that `bundle` displays, given a notebook's `metadata.widgets`.
pub fn widget_text(bundle: &Value, widgets: &Value) -> Option<String> {
    // Old Colab notebooks store the widget models directly, with no `state` key around them.
    let saved = &widgets[WIDGET_STATE];
    let models = saved.get("state").unwrap_or(saved);
    let mut waiting = vec![bundle[WIDGET_VIEW]["model_id"].as_str()?];
    let (mut seen, mut parts) = (HashSet::new(), Vec::new());
    while let Some(id) = waiting.pop() {
        if !seen.insert(id) {
            continue;
        }
        let state = &models[id]["state"];
        let children = items(&state["children"]).filter_map(Value::as_str);
        waiting.extend(children.rev().map(|child| child.trim_start_matches("IPY_MODEL_")));
        parts.extend(items(&state["outputs"]).map(output));
        parts.push(control(models[id]["model_name"].as_str().unwrap_or_default(), state));
    }
    let parts: Vec<&str> = parts.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).collect();
    (!parts.is_empty()).then(|| without_encoded_data(parts.join("\n")))
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn control(model: &str, state: &Value) -> String {
    let choice = state["index"].as_u64().map(|index| &state["_options_labels"][index as usize]);
    let value = mime::text(choice.unwrap_or(&state["value"]));
    let value = match model {
        "PasswordModel" => String::new(),
        "HTMLModel" | "HTMLMathModel" => html::to_text(&value),
        "IntProgressModel" | "FloatProgressModel" => {
            format!("[{value} of {}]", state["max"].as_f64().unwrap_or(100.0))
        }
        _ => value.into_owned(),
    };
    format!("{} {value}", mime::text(&state["description"]))
}

/// The text of one output that an `Output` widget has captured.
fn output(output: &Value) -> String {
    match output["data"].as_object() {
        Some(bundle) => readable(bundle).text.map(|(_, text)| text).unwrap_or_default(),
        None if output["output_type"] == "error" => {
            format!("{}: {}", mime::text(&output["ename"]), mime::text(&output["evalue"]))
        }
        None => mime::text(&output["text"]).into_owned(),
    }
}
