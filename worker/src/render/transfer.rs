//! A transfer's progress and result.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use base::{Error, Result, files, time};
use model::{Purpose, Run, Session, TransferProgress};
use serde_json::{Value, json};
use sync::{Direction, File, Moved, Report, Request, Stale};
use transfers::Transferred;

use crate::render::{Room, add};

/// A list's name, its byte budget in a reply, its length and its entries.
type List<'a> = (&'static str, usize, usize, Box<dyn Iterator<Item = Value> + 'a>);

/// The fields that are specific to a transfer, or null for any other run.
pub fn details(run: &Run) -> Value {
    let Some(transfer) = run.transfer() else { return Value::Null };
    let is_moving = !run.is_complete() && transfer.progress.transfer_id.is_some();
    let mut view = json!({
        "direction": if transfer.is_push { "push" } else { "pull" },
        "local_path": transfer.local_path,
        "remote_path": transfer.remote_path,
    });
    let more = json!({
        "purpose": transfer.purpose.as_ref().map(Purpose::name),
        "dry_run": transfer.is_dry_run().then_some(true),
        "bytes_sent": is_moving.then_some(transfer.progress.staged_bytes),
        "bytes_to_send": is_moving.then_some(transfer.progress.total_bytes),
        "error": transfer.error.as_ref().map(super::export::error),
    });
    add(&mut view, more);
    add(&mut view, json!(transfer.totals));
    json!({"transfer": view})
}

/// A transfer in a list.
pub fn row(run: &Run) -> Value {
    let mut row = json!({"run_id": run.id, "session": run.session});
    add(&mut row, details(run)["transfer"].take());
    row
}

/// The message of a progress notification.
pub fn progress(progress: &TransferProgress, elapsed: Duration) -> Value {
    json!({
        "phase": if progress.transfer_id.is_some() { "bundle_transfer" } else { "comparing" },
        "transfer_id": progress.transfer_id,
        "bytes_sent": progress.staged_bytes,
        "total_bytes": progress.total_bytes,
        "chunk_number": progress.frames,
        "elapsed_seconds": time::seconds(elapsed),
        "resumed": progress.resumed,
    })
}

/// The result of a transfer, or an error if some files could not be moved.
pub fn outcome(
    session: &Session,
    request: &Request,
    done: &Transferred,
    elapsed: Duration,
) -> Result<Value> {
    let report = &done.report;
    let seconds = |seconds| time::seconds(Duration::from_secs_f64(seconds));
    let mut view = json!({
        "total_bytes": report.total_bytes,
        "wire_bytes": report.wire_bytes,
        "compression": report.compression(),
        "data_transport": report.transport(),
        "transport_data_seconds": seconds(report.data_seconds),
        "transfer_id": report.progress.transfer_id,
    });
    let mut is_cut = false;
    for (name, mut room, count, entries) in lists(request, report) {
        let fits = |entry: &Value| {
            let rest = room.checked_sub(Room::WHOLE_REPLY.size(entry) + 1);
            rest.map(|rest| room = rest).is_some()
        };
        let shown: Vec<Value> = entries.take_while(fits).collect();
        is_cut |= shown.len() < count;
        if count > 0 || name.starts_with("files_") {
            view[name] = shown.into();
            view[format!("{name}_count")] = count.into();
        }
    }
    let more = json!({
        "skipped_note": done.skipped_note,
        "warning": done.may_be_outdated.then_some(
            "Files that changed since the last comparison began may not have moved. Call again to move them."
        ),
        "full_lists": is_cut.then(|| keep_lists(request, report).ok()),
        "resumed_bytes": Some(report.progress.resumed_bytes).filter(|bytes| *bytes > 0),
        "webrtc": done.peer.map(|peer| json!({
            "path": if peer.is_relayed { "relay" } else { "direct" },
            "lanes": peer.lanes,
            "setup_seconds": time::seconds(peer.setup),
        })),
        "dry_run": request.dry_run.then_some(true),
        "lease": done.lease.as_ref().map(|lease| super::session::lease(session, lease)),
        "timings": {
            "manifest_seconds": seconds(report.scan_seconds),
            "data_transfer_seconds": seconds(report.data_seconds),
            "total_seconds": time::seconds(elapsed),
        },
    });
    add(&mut view, more);
    if request.direction == Direction::Push {
        add(&mut view["timings"], json!({"publication_seconds": report.publication_seconds}));
        add(&mut view, stale(&report.stale));
    }
    match report.failure().filter(|_| !request.dry_run) {
        Some(error) => {
            Err(fields(view).fold(error, |error, (name, value)| error.with(&name, value)))
        }
        None => Ok(view),
    }
}

fn fields(view: Value) -> impl Iterator<Item = (String, Value)> {
    if let Value::Object(fields) = view { fields } else { Default::default() }.into_iter()
}

fn lists<'a>(request: &'a Request, report: &'a Report) -> Vec<List<'a>> {
    let place = move |file: &File| {
        let (local, remote) = match report.single {
            true => (request.local.clone(), request.remote.clone()),
            false => (request.local.join(&file.path), format!("{}/{}", request.remote, file.path)),
        };
        match &file.link {
            Some(target) => {
                json!({"local_path": local, "remote_path": remote, "link_target": target})
            }
            None => {
                json!({"local_path": local, "remote_path": remote, "sha256": file.version.digest})
            }
        }
    };
    let moved = move |moved: &Moved| {
        let (mut view, size) = (place(&moved.file), moved.file.version.size);
        add(&mut view, json!({"size": size, "compression": moved.compression()}));
        if request.direction == Direction::Pull && !request.dry_run {
            let ratio = (1000.0 * moved.wire_bytes as f64 / size.max(1) as f64).round() / 1000.0;
            let wire = json!({
                "content_bytes": size,
                "wire_bytes": moved.wire_bytes,
                "wire_ratio": ratio,
                "transport": moved.transport,
            });
            add(&mut view, wire);
        }
        view
    };
    let paths = |name, paths: &'a [String]| -> List<'a> {
        (name, 500, paths.len(), Box::new(paths.iter().map(|path| json!(path))))
    };
    let left = |name, conflict| -> List<'a> {
        let entries = report.left.iter().filter(move |(_, why)| why.is_conflict() == conflict);
        let views = entries.clone().map(|(path, why)| json!({"path": path, "reason": why}));
        (name, 900, entries.count(), Box::new(views))
    };
    vec![
        ("files_transferred", 3000, report.moved.len(), Box::new(report.moved.iter().map(moved))),
        ("files_skipped", 1000, report.same.len(), Box::new(report.same.iter().map(place))),
        left("conflicts", true),
        left("left_out", false),
        paths("changed_at_destination", &report.kept),
        paths("folders_created", &report.folders_created),
        paths("deleted", &report.deleted),
        paths("run_bits_changed", &report.run_bits_changed),
        (
            "skipped",
            1500,
            report.skipped.len(),
            Box::new(report.skipped.iter().map(|it| json!(it))),
        ),
    ]
}

/// Writes the complete lists to a file, replacing the previous one for this pair of folders.
fn keep_lists(request: &Request, report: &Report) -> Result<PathBuf> {
    let path = request.lock_path().with_extension("jsonl");
    let file = files::open_private(&path)?;
    let write = || {
        file.set_len(0)?;
        let mut out = BufWriter::new(&file);
        report.write_lists(&mut out)?;
        out.flush()
    };
    tokio::task::block_in_place(write).map_err(|cause| Error::io("write", &path, cause))?;
    Ok(path)
}

fn stale(Stale { modules, busy_kernels }: &Stale) -> Value {
    let mut names: Vec<&String> = modules.iter().map(|(_, module)| module).collect();
    let mut kernels: Vec<&String> = modules.iter().map(|(kernel, _)| kernel).collect();
    for list in [&mut names, &mut kernels] {
        list.sort();
        list.dedup();
    }
    let remedy = names.first().map(|first| {
        format!(
            "Kernels {kernels:?} still run the old code. With colab_execute, reload each module, as in \
            `import importlib, sys; importlib.reload(sys.modules[{first:?}])`, and repeat any \
            `from ... import`; or use a new `kernel`."
        )
    });
    json!({
        "stale_modules": names,
        "stale_modules_remedy": remedy,
        "kernels_not_checked": (!busy_kernels.is_empty()).then_some(busy_kernels),
    })
}
