//! The files of `colab-mcp run`: the folder that it takes along, and the results that it brings home.

use std::path::Path;
use std::time::Duration;

use base::roots::Roots;
use base::{Code, Error, Result};
use model::Session;
use sync::{Digests, Direction, Filter, Meter, Mode, Reason, Report, Request};

use crate::cli::person::with_flags;
use crate::cli::terminal::Terminal;
use crate::services::Services;

const TICK: Duration = Duration::from_millis(100);

/// Pushes the folder to `/content`, and returns what the runtime then holds.
pub async fn take_along(
    services: &Services,
    session: &Session,
    folder: &Path,
    filter: Filter,
    terminal: &mut Terminal,
) -> Result<Digests> {
    let filter = filter.around(folder, &services.settings.save_dir);
    let request =
        Request { filter, overwrite: true, ..request(services, session, Direction::Push, folder)? };
    let report = transfer(services, session, &request, "sending the folder", terminal).await?;
    terminal.say(&format!("sent {}", summary(&report)));
    if let Some(note) = sync::skipped_note(&report.skipped) {
        terminal.say(&with_flags(&note));
    }
    Ok(report.digests())
}

/// Pulls what is new in the folder that the code ran in, or the part of it that matches `wanted`.
/// Returns whether each of those patterns matched a file.
pub async fn bring_home(
    services: &Services,
    session: &Session,
    wanted: &[String],
    sent: Digests,
    terminal: &mut Terminal,
) -> Result<bool> {
    let filter = results_filter(wanted);
    let all = request(services, session, Direction::Pull, &services.settings.save_dir)?;
    let mut request = Request { filter, unless: sent, dry_run: true, empty_folders: false, ..all };
    let plan = match services.transfers.transfer(session, &request, &Meter::default()).await {
        Err(error) if error.code() == Code::EmptySelection => {
            let unmatched = format!("no result matches {}", wanted.join(" or "));
            return if wanted.is_empty() {
                Ok(true)
            } else {
                Err(Error::new(error.code(), unmatched))
            };
        }
        plan => plan?.report,
    };
    // An earlier run's results are never replaced.
    if plan.left.iter().any(|(_, why)| why.is_conflict()) {
        request.local.push(&session.name);
    }
    request.dry_run = false;
    let report =
        transfer(services, session, &request, "bringing the results home", terminal).await?;
    terminal.say(&format!("saved {} in {}", summary(&report), request.local.display()));
    let saved = report.digests();
    for pattern in wanted {
        if !results_filter(std::slice::from_ref(pattern)).admits_any(saved.keys())? {
            terminal.say(&format!("no result matches {pattern}, so the other files are saved too"));
            return Ok(false);
        }
    }
    Ok(true)
}

fn results_filter(wanted: &[String]) -> Filter {
    // A result may be named by its folder alone.
    let include = wanted.iter().flat_map(|it| [it.clone(), format!("{it}/**")]).collect();
    Filter { fixed: true, include, ..Filter::default() }
}

fn request(
    services: &Services,
    session: &Session,
    direction: Direction,
    local: &Path,
) -> Result<Request> {
    let remote = session.spec.workdir.as_deref().unwrap_or("/content");
    services.transfers.transfer_request(
        session,
        (direction, Mode::Copy),
        local,
        remote,
        Roots::anywhere(),
    )
}

async fn transfer(
    services: &Services,
    session: &Session,
    request: &Request,
    step: &str,
    terminal: &mut Terminal,
) -> Result<Report> {
    let meter = Meter::default();
    let mut transfer = std::pin::pin!(services.transfers.transfer(session, request, &meter));
    let report = loop {
        let progress = meter.read();
        terminal.measure(step, progress.staged_bytes, progress.total_bytes);
        if let Ok(done) = tokio::time::timeout(TICK, &mut transfer).await {
            break done?.report;
        }
    };
    for skipped in report.skipped.iter().filter(|it| it.rule.starts_with("always: ")) {
        let examples: Vec<_> =
            skipped.examples.iter().filter(|it| !it.contains("__pycache__")).collect();
        if !examples.is_empty() {
            terminal.say(&format!("left out {examples:?}"));
        }
    }
    // Colab's own folders are left out of every run's results, so do not mention them.
    for (path, why) in report.left.iter().filter(|it| it.1 != Reason::ImageFolder).take(20) {
        terminal.say(&format!("left out {path:?}: {}", serde_json::json!(why)));
    }
    report.failure().map_or(Ok(report), Err)
}

fn summary(report: &Report) -> String {
    let count = report.moved.len() + report.same.len();
    let files = if count == 1 { "file" } else { "files" };
    format!("{count} {files} ({})", indicatif::HumanBytes(report.total_bytes))
}
