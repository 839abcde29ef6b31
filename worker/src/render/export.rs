//! A process's exports, and what became of them.

use std::path::Path;

use base::Error;
use model::{Export, ExportStatus, Run};
use serde_json::{Value, json};
use transfers::export_request;

use crate::render::add;

/// A process's `export_on_exit` rules and what became of them, or null.
pub fn auto_export(run: &Run) -> Value {
    let exports: Vec<&Export> = run.exports.all().iter().filter(|it| it.automatic).collect();
    let any = |status| exports.iter().any(|export| export.status == status);
    let is_failing = |it: &&Export| it.status == ExportStatus::Pending && it.error.is_some();
    let status = match any(ExportStatus::Pending) {
        _ if exports.is_empty() => return Value::Null,
        true if exports.iter().any(is_failing) => "degraded",
        true => "watching",
        false if any(ExportStatus::Held) => "held",
        false => "completed",
    };
    let (mut rules, mut results) = (Vec::new(), json!({}));
    for (index, export) in exports.iter().enumerate() {
        let id = format!("export-{index}");
        let mut rule = json!({
            "rule_id": id,
            "remote_path": export.remote_path,
            "local_path": export.local_path,
            "exit_codes": export.exit_codes,
            "overwrite": export.request["overwrite"],
        });
        add(&mut rule, export.request["limits"].clone());
        rules.push(rule);
        add(&mut results, json!({id: rule_result(export)}));
    }
    let mut view = json!({"status": status, "rules": rules, "results": results, "configured_at": run.created_at});
    let more = json!({
        "exit_code": run.state.exit_code,
        "last_error": exports.iter().find_map(|export| export.error.as_ref()).map(error),
        "last_attempt_at": exports.iter().filter_map(|export| export.attempted_at).max(),
    });
    add(&mut view, more);
    view
}

/// Where a run's results are or are to go, or null.
pub fn states(run: &Run) -> Option<Vec<Value>> {
    let state = |it: &Export| {
        let is_failing = it.status == ExportStatus::Pending && it.error.is_some();
        let status = if is_failing { json!("degraded") } else { json!(it.status) };
        let mut view = json!({"local_path": it.local_path, "status": status});
        let more = json!({
            "error": it.error.as_ref().map(ToString::to_string),
            "holds_runtime_until": it.holds_until.filter(|_| it.holds_runtime()),
        });
        add(&mut view, more);
        view
    };
    let exports = run.exports.all().iter().filter(|export| export.download.is_none());
    Some(exports.map(state).collect::<Vec<_>>()).filter(|all| !all.is_empty())
}

/// What is left of a failed export, and the two ways on.
pub fn recoverable(export: &Export) -> Value {
    let stage = export_request(export).map(|request| request.stage_beside()).ok();
    json!({
        "staging_path": stage,
        "staging_exists": stage.as_deref().is_some_and(Path::exists),
        "resume": "Repeat colab_process_export with the same paths.",
        "cleanup": "Call colab_process_export_cleanup with the same paths.",
    })
}

pub fn error(error: &Error) -> Value {
    json!({"code": error.code(), "message": error.message(), "hint": error.hint()})
}

fn rule_result(export: &Export) -> Value {
    match (export.status, &export.error) {
        (ExportStatus::Exported, _) => {
            let mut view = json!({"status": "exported", "local_path": export.local_path});
            add(&mut view, json!(export.totals));
            view
        }
        (ExportStatus::Skipped, _) => {
            json!({"status": "skipped", "reason": "exit_code_not_matched"})
        }
        (ExportStatus::Held, why) => json!({"status": "held", "error": why.as_ref().map(error)}),
        (ExportStatus::Pending, Some(cause)) => {
            let (error, recoverable) = (error(cause), recoverable(export));
            json!({
                "status": "degraded",
                "error": error,
                "holds_runtime_until": export.holds_until,
                "recoverable_export": recoverable,
            })
        }
        (ExportStatus::Pending, None) => Value::Null,
    }
}
