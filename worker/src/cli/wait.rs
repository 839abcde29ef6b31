//! `colab-mcp wait`: blocks until runs end or one raises an alert, and exits by the outcome.

use std::process::ExitCode;
use std::sync::Arc;

use base::{Result, Settings};
use futures_util::future::{join_all, select_all};
use model::{AlertKind, ExportStatus, ExportView, Run, Status};
use runs::{Pace, Progress, Watch};
use scheduler::{Role, TaskRunner};

use super::person::{for_a_person, print};
use super::terminal::Terminal;
use crate::services::Services;
use crate::signal::{INTERRUPTED, Stop};
use crate::tools::shared::task_id::TaskId;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 all succeeded; 3 one did not succeed; 4 an alert, and one is \
    still running; 5 all succeeded, but one had a nan or diverged alert; 130 interrupted, which \
    stops no work."
)]
pub struct Args {
    /// The ids of the runs or jobs
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
}

/// How a run stands. When waiting for several runs, the variant declared last sets the exit code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Succeeded,
    /// The run succeeded, but raised a `nan` or `diverged` alert, so its result is in doubt.
    SucceededWithBadLoss,
    DidNotSucceed,
    StillRunning,
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let (services, mut stop) = (for_a_person(settings), Stop::listen());
    let mut watches: Vec<Watch> = Vec::new();
    for name in &args.runs {
        let run = services.runs.get(&TaskId::run_named(name.trim_start_matches("job-")));
        let run = run.map_err(|error| error.with_hint("`colab-mcp status` lists the runs."))?;
        if watches.iter().all(|watch| watch.run().id != run.id) {
            watches.push(services.runs.watch(run, Pace::Unwatched));
        }
    }

    let (mut terminal, runner) = (Terminal::new(), TaskRunner::default());
    runner.start(&services.scheduler, Role::Server);
    if watches.iter().any(|watch| !watch.run().is_complete()) {
        terminal.step("waiting");
    }
    let all_ended = join_all(watches.iter().map(|watch| ended(&services, watch.clone())));
    let first_alert = async {
        select_all(watches.iter().map(|watch| Box::pin(alerted(watch.clone())))).await;
        // If every run has ended, an alert needs no action, so keep waiting for their exports.
        if watches.iter().all(|watch| watch.run().is_complete()) {
            std::future::pending::<()>().await;
        }
    };
    let is_interrupted = tokio::select! {
        _ = all_ended => false,
        () = first_alert => false,
        _ = stop.requested() => true,
    };
    let outcome = if is_interrupted {
        terminal.say("no longer waiting; the work goes on");
        Ok(INTERRUPTED.into())
    } else {
        drop(terminal);
        report(&services, &watches).await
    };
    runner.hand_over();
    outcome
}

async fn alerted(mut watch: Watch) {
    watch.new_alert().await;
}

/// Waits until the run is complete, and each of its exports has arrived or failed once.
async fn ended(services: &Arc<Services>, mut watch: Watch) {
    watch.complete().await;
    let mut changes = services.changes();
    let is_under_way = |it: ExportView| it.status == ExportStatus::Pending && !it.is_failing();
    while watch.progress().exports.iter().filter_map(Run::as_export).any(is_under_way) {
        changes.next().await;
    }
}

async fn report(services: &Services, watches: &[Watch]) -> Result<ExitCode> {
    let mut worst = Outcome::Succeeded;
    for watch in watches {
        let progress = services.runs.with_notebook_saved(watch.progress()).await;
        let run = &progress.run;
        let mut lines = vec![monitor::describe(run, &run.alerts)];
        let warnings = run.job().into_iter().flat_map(|job| &job.results.warnings);
        lines.extend(warnings.map(|warning| monitor::one_line(&format!("Warning: {warning}"))));
        lines.extend(progress.exports.iter().filter_map(Run::as_export).filter_map(export_line));
        print(&lines.join("\n").replace('\n', "\n  "))?;
        // Mark the alerts as delivered, so that running the command again waits for the next event.
        services.runs.mark_alerts_delivered(run)?;
        services.transfers.mark_returned(run)?;
        worst = worst.max(Outcome::of(&progress));
    }
    Ok(worst.exit_code().into())
}

fn export_line(export: ExportView) -> Option<String> {
    let transfer = export.transfer;
    let line = match (export.status, &transfer.error) {
        (ExportStatus::Skipped, _) => return None,
        (ExportStatus::Exported, _) => format!("Results: {}", transfer.local_path),
        (_, Some(error)) => format!("Not home: {}: {}", transfer.remote_path, error.message()),
        (_, None) => format!("Not home yet: {}", transfer.remote_path),
    };
    Some(monitor::one_line(&line))
}

impl Outcome {
    fn of(progress: &Progress) -> Self {
        let run = &progress.run;
        let is_lacking = |it: ExportView| it.is_failing() || it.status == ExportStatus::Held;
        let lacks_results = progress.exports.iter().filter_map(Run::as_export).any(is_lacking);
        let mut kinds = run.alerts.iter().map(|alert| alert.kind);
        if !run.is_complete() {
            Self::StillRunning
        } else if run.state.status != Status::Succeeded || lacks_results {
            Self::DidNotSucceed
        } else if kinds.any(|kind| matches!(kind, AlertKind::Nan | AlertKind::Diverged)) {
            Self::SucceededWithBadLoss
        } else {
            Self::Succeeded
        }
    }

    /// Codes 1 and 2 are skipped: every subcommand uses them for its own failure and for bad usage.
    fn exit_code(self) -> u8 {
        match self {
            Self::Succeeded => 0,
            Self::DidNotSucceed => 3,
            Self::StillRunning => 4,
            Self::SucceededWithBadLoss => 5,
        }
    }
}
