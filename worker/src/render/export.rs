//! A process's exports (downloads of its result files) and their status, as replies show them.

use std::path::PathBuf;

use base::time::Timestamp;
use model::{ExportStatus, ExportView, Run, RunId, TransferTotals};
use runs::Progress;
use serde::Serialize;
use serde_json::{Map, Value};
use serde_with_macros::skip_serializing_none;
use sync::Request;
use transfers::request_of;

use crate::render::{Failure, Pairs};

/// A process's `export_on_exit` rules and what became of them.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct AutoExport {
    pub status: AutoExportStatus,
    rules: Vec<Rule>,
    /// Each rule's result, by `rule_id`. A rule that has not been tried has no entry.
    results: Pairs<String, RuleResult>,
    configured_at: Timestamp,
    exit_code: Option<i32>,
    last_error: Option<Failure>,
    last_attempt_at: Option<Timestamp>,
}

/// The combined status of all of a process's `export_on_exit` rules.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AutoExportStatus {
    Watching,
    Degraded,
    Held,
    Completed,
}

/// One `export_on_exit` rule, as it was given.
#[skip_serializing_none]
#[derive(Serialize)]
struct Rule {
    rule_id: String,
    remote_path: String,
    local_path: String,
    #[serialize_always]
    exit_codes: Option<Vec<i32>>,
    #[serialize_always]
    overwrite: Option<bool>,
    #[serde(flatten)]
    limits: Map<String, Value>,
    /// The id of the run that downloads this rule's files. Given only until that run ends.
    run_id: Option<RunId>,
}

/// The result of one `export_on_exit` rule.
#[derive(Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
enum RuleResult {
    Exported {
        local_path: String,
        #[serde(flatten)]
        totals: Option<TransferTotals>,
    },
    Skipped {
        reason: &'static str,
    },
    Held {
        error: Option<Failure>,
    },
    Degraded {
        error: Failure,
        holds_runtime_until: Option<Timestamp>,
        recoverable_export: Option<Recoverable>,
    },
}

/// The destination and status of one export.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct State {
    local_path: String,
    status: ShownStatus,
    pub error: Option<String>,
    holds_runtime_until: Option<Timestamp>,
}

/// An export's status in replies: `degraded` while its attempts are failing, else the stored
/// status.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum ShownStatus {
    Degraded,
    #[serde(untagged)]
    Stored(ExportStatus),
}

/// A failed export's partial copy, and how to resume or delete it.
#[derive(Serialize)]
pub struct Recoverable {
    staging_path: PathBuf,
    staging_exists: bool,
    resume: &'static str,
    cleanup: &'static str,
}

pub fn auto_export(progress: &Progress) -> Option<AutoExport> {
    let run = &progress.run;
    let mut exports: Vec<_> = progress.exports.iter().filter_map(Run::as_export).collect();
    exports.retain(|it| it.export.is_rule());
    let any = |status| exports.iter().any(|export| export.status == status);
    let status = match any(ExportStatus::Pending) {
        _ if exports.is_empty() => return None,
        true if exports.iter().any(ExportView::is_failing) => AutoExportStatus::Degraded,
        true => AutoExportStatus::Watching,
        false if any(ExportStatus::Held) => AutoExportStatus::Held,
        false => AutoExportStatus::Completed,
    };
    let (mut rules, mut results) = (Vec::new(), Vec::new());
    for (index, export) in exports.iter().enumerate() {
        let (rule_id, transfer) = (format!("export-{index}"), export.transfer);
        if let Some(result) = rule_result(export) {
            results.push((rule_id.clone(), result));
        }
        let mut limits = transfer.request["limits"].as_object().cloned().unwrap_or_default();
        limits.retain(|_, limit| !limit.is_null());
        rules.push(Rule {
            rule_id,
            remote_path: transfer.remote_path.clone(),
            local_path: transfer.local_path.clone(),
            exit_codes: export.export.exit_codes().map(<[i32]>::to_vec),
            overwrite: transfer.request["overwrite"].as_bool(),
            limits,
            run_id: (export.status == ExportStatus::Pending).then(|| export.run_id.clone()),
        });
    }
    Some(AutoExport {
        status,
        rules,
        results: Pairs(results),
        configured_at: run.created_at,
        exit_code: run.state.exit_code(),
        last_error: exports.iter().find_map(|it| it.transfer.error.as_ref()).map(Failure::new),
        last_attempt_at: exports.iter().filter_map(|it| it.export.attempted_at).max(),
    })
}

/// The state of each of a run's exports.
pub fn states(progress: &Progress) -> Vec<State> {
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
    let state = |it: &ExportView| State {
        local_path: it.transfer.local_path.clone(),
        status: if it.is_failing() {
            ShownStatus::Degraded
        } else {
            ShownStatus::Stored(it.status)
        },
        error: it.transfer.error.as_ref().map(ToString::to_string),
        holds_runtime_until: it.export.holds_until.filter(|_| it.holds_runtime()),
    };
    shown.iter().map(state).collect()
}

pub fn recoverable(request: &Request) -> Recoverable {
    let stage = request.stage_beside();
    Recoverable {
        staging_exists: stage.exists(),
        staging_path: stage,
        resume: "Repeat colab_process_export with the same paths.",
        cleanup: "Call colab_process_export_cleanup with the same paths.",
    }
}

fn rule_result(rule: &ExportView) -> Option<RuleResult> {
    let transfer = rule.transfer;
    let error = transfer.error.as_ref().map(Failure::new);
    Some(match rule.status {
        ExportStatus::Exported => RuleResult::Exported {
            local_path: transfer.local_path.clone(),
            totals: transfer.totals.clone(),
        },
        ExportStatus::Skipped => RuleResult::Skipped { reason: "exit_code_not_matched" },
        ExportStatus::Held => RuleResult::Held { error },
        ExportStatus::Pending => RuleResult::Degraded {
            error: error?,
            holds_runtime_until: rule.export.holds_until,
            recoverable_export: request_of(transfer).ok().as_ref().map(recoverable),
        },
    })
}
