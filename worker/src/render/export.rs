//! A process's exports, and what became of them.

use base::Error;
use model::{ExportStatus, ExportView, Run};
use runs::Progress;
use serde_json::{Value, json};
use sync::Request;
use transfers::request_of;

use crate::render::add;

/// A process's `export_on_exit` rules and what became of them, or null.
pub fn auto_export(progress: &Progress) -> Value {
    let run = &progress.run;
    let mut exports: Vec<_> = progress.exports.iter().filter_map(Run::as_export).collect();
    exports.retain(|it| it.export.is_rule());
    let any = |status| exports.iter().any(|export| export.status == status);
    let status = match any(ExportStatus::Pending) {
        _ if exports.is_empty() => return Value::Null,
        true if exports.iter().any(ExportView::is_failing) => "degraded",
        true => "watching",
        false if any(ExportStatus::Held) => "held",
        false => "completed",
    };
    let (mut rules, mut results) = (Vec::new(), json!({}));
    for (index, export) in exports.iter().enumerate() {
        let (id, transfer) = (format!("export-{index}"), export.transfer);
        let mut rule = json!({
            "rule_id": id,
            "remote_path": transfer.remote_path,
            "local_path": transfer.local_path,
            "exit_codes": export.export.exit_codes(),
            "overwrite": transfer.request["overwrite"],
        });
        add(&mut rule, transfer.request["limits"].clone());
        let is_pending = export.status == ExportStatus::Pending;
        add(&mut rule, json!({"run_id": is_pending.then_some(export.run_id)}));
        rules.push(rule);
        add(&mut results, json!({id: rule_result(export)}));
    }
    let mut view = json!({"status": status, "rules": rules, "results": results, "configured_at": run.created_at});
    let more = json!({
        "exit_code": run.state.exit_code(),
        "last_error": exports.iter().find_map(|it| it.transfer.error.as_ref()).map(error),
        "last_attempt_at": exports.iter().filter_map(|it| it.export.attempted_at).max(),
    });
    add(&mut view, more);
    view
}

/// The destination and status of each of a run's exports, or null if it has none.
pub fn states(progress: &Progress) -> Option<Vec<Value>> {
    let mut shown: Vec<ExportView> = Vec::new();
    for it in progress.exports.iter().filter_map(Run::as_export) {
        if it.export.is_call() {
            // If several calls exported to the same place, only the last has the current status.
            shown.retain(|other| {
                !other.export.is_call() || !other.transfer.is_same_place(it.transfer)
            });
        }
        if it.export.download().is_none() {
            shown.push(it);
        }
    }
    let state = |it: &ExportView| {
        let status = if it.is_failing() { json!("degraded") } else { json!(it.status) };
        let mut view = json!({"local_path": it.transfer.local_path, "status": status});
        let more = json!({
            "error": it.transfer.error.as_ref().map(ToString::to_string),
            "holds_runtime_until": it.export.holds_until.filter(|_| it.holds_runtime()),
        });
        add(&mut view, more);
        view
    };
    (!shown.is_empty()).then(|| shown.iter().map(state).collect())
}

/// Describes a failed export's partial copy, and how to resume or delete it.
pub fn recoverable(request: &Request) -> Value {
    let stage = request.stage_beside();
    json!({
        "staging_path": stage,
        "staging_exists": stage.exists(),
        "resume": "Repeat colab_process_export with the same paths.",
        "cleanup": "Call colab_process_export_cleanup with the same paths.",
    })
}

pub fn error(error: &Error) -> Value {
    json!({"code": error.code(), "message": error.message(), "hint": error.hint()})
}

fn rule_result(rule: &ExportView) -> Value {
    let transfer = rule.transfer;
    match (rule.status, &transfer.error) {
        (ExportStatus::Exported, _) => {
            let mut view = json!({"status": "exported", "local_path": transfer.local_path});
            add(&mut view, json!(transfer.totals));
            view
        }
        (ExportStatus::Skipped, _) => {
            json!({"status": "skipped", "reason": "exit_code_not_matched"})
        }
        (ExportStatus::Held, why) => json!({"status": "held", "error": why.as_ref().map(error)}),
        (ExportStatus::Pending, Some(cause)) => json!({
            "status": "degraded",
            "error": error(cause),
            "holds_runtime_until": rule.export.holds_until,
            "recoverable_export": request_of(transfer).ok().as_ref().map(recoverable),
        }),
        (ExportStatus::Pending, None) => Value::Null,
    }
}
