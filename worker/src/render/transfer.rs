//! A transfer's progress and result.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use base::{Error, Result, files, time};
use model::{Purpose, Run, RunId, Session, TransferProgress, TransferTotals};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use serde_with_macros::skip_serializing_none;
use sync::{Digest, Direction, File, Moved, Reason, Report, Request, Skipped, Stale};
use transfers::Transferred;

use crate::render::session::ShownLease;
use crate::render::{Failure, Room};

const OUTDATED: &str = "Files that changed since the last comparison began may not have moved. Call again to move them.";

/// The fields that only a transfer's run has.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Details {
    direction: Direction,
    local_path: String,
    remote_path: String,
    purpose: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
    bytes_sent: Option<u64>,
    bytes_to_send: Option<u64>,
    error: Option<Failure>,
    #[serde(flatten)]
    totals: Option<TransferTotals>,
}

/// A transfer in a list.
#[derive(Serialize)]
pub struct Row {
    run_id: RunId,
    session: String,
    #[serde(flatten)]
    details: Option<Details>,
}

/// The message of a progress notification.
#[derive(Serialize)]
pub struct Notification {
    pub phase: &'static str,
    pub transfer_id: Option<String>,
    #[serde(flatten)]
    pub amounts: Amounts,
}

/// How far a transfer has come.
#[derive(Serialize)]
pub struct Amounts {
    bytes_sent: u64,
    total_bytes: u64,
    chunk_number: u64,
    elapsed_seconds: f64,
    resumed: bool,
}

/// The result of a file transfer: which files it moved, and which it skipped.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Outcome {
    total_bytes: u64,
    wire_bytes: u64,
    compression: &'static str,
    data_transport: String,
    transport_data_seconds: f64,
    #[serialize_always]
    transfer_id: Option<String>,
    #[serde(flatten)]
    files_transferred: List<MovedFile>,
    #[serde(flatten)]
    files_skipped: List<Place>,
    #[serde(flatten)]
    conflicts: List<LeftOut>,
    #[serde(flatten)]
    left_out: List<LeftOut>,
    #[serde(flatten)]
    changed_at_destination: List<String>,
    #[serde(flatten)]
    folders_created: List<String>,
    #[serde(flatten)]
    deleted: List<String>,
    #[serde(flatten)]
    run_bits_changed: List<String>,
    #[serde(flatten)]
    skipped: List<Skipped>,
    skipped_note: Option<String>,
    warning: Option<&'static str>,
    /// The path of a file with the complete lists of files, if any list in this reply was
    /// truncated.
    full_lists: Option<PathBuf>,
    resumed_bytes: Option<u64>,
    webrtc: Option<Webrtc>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
    lease: Option<ShownLease>,
    timings: Timings,
    #[serde(flatten)]
    stale: Option<StaleModules>,
}

/// The first entries of a list. It is serialised as two fields, `NAME` and `NAME_count`.
struct List<T> {
    name: &'static str,
    shown: Vec<T>,
    count: usize,
}

impl<T: Serialize> Serialize for List<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        // Omit empty lists, except the two `files_*` lists, which the original Python colab-mcp
        // always returned.
        if self.count > 0 || self.name.starts_with("files_") {
            fields.serialize_entry(self.name, &self.shown)?;
            fields.serialize_entry(&format!("{}_count", self.name), &self.count)?;
        }
        fields.end()
    }
}

/// Truncates a transfer's lists of files to size, and remembers whether any list lost entries.
#[derive(Default)]
struct Lists {
    is_cut: bool,
}

impl Lists {
    fn fit<T: Serialize>(
        &mut self,
        name: &'static str,
        bytes: usize,
        entries: impl ExactSizeIterator<Item = T>,
    ) -> List<T> {
        let count = entries.len();
        let shown = Room::Wire(bytes).first_that_fit(entries);
        self.is_cut |= shown.len() < count;
        List { name, shown, count }
    }

    fn paths(&mut self, name: &'static str, paths: &[String]) -> List<String> {
        self.fit(name, 500, paths.iter().cloned())
    }
}

/// A file's local and remote paths, with its hash or, if it is a symlink, its target.
#[skip_serializing_none]
#[derive(Serialize)]
struct Place {
    local_path: PathBuf,
    remote_path: String,
    link_target: Option<Box<str>>,
    sha256: Option<Digest>,
}

/// A file that was transferred.
#[derive(Serialize)]
struct MovedFile {
    #[serde(flatten)]
    place: Place,
    size: u64,
    compression: &'static str,
    #[serde(flatten)]
    wire: Option<Wire>,
}

/// The transport that downloaded a file, and the file's size before and after compression.
#[derive(Serialize)]
struct Wire {
    content_bytes: u64,
    wire_bytes: u64,
    wire_ratio: f64,
    transport: String,
}

/// A file that was not transferred, and why.
#[derive(Serialize)]
pub struct LeftOut {
    pub path: String,
    pub reason: Reason,
}

impl From<&(String, Reason)> for LeftOut {
    fn from((path, reason): &(String, Reason)) -> Self {
        Self { path: path.clone(), reason: *reason }
    }
}

/// The WebRTC connection that carried a transfer.
#[derive(Serialize)]
struct Webrtc {
    path: &'static str,
    lanes: usize,
    setup_seconds: f64,
}

/// How long each step of a transfer took.
#[skip_serializing_none]
#[derive(Serialize)]
struct Timings {
    manifest_seconds: f64,
    data_transfer_seconds: f64,
    total_seconds: f64,
    publication_seconds: Option<f64>,
}

/// The Python modules whose files an upload changed after a kernel had already imported them.
#[skip_serializing_none]
#[derive(Serialize)]
struct StaleModules {
    stale_modules: Vec<String>,
    stale_modules_remedy: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kernels_not_checked: Vec<String>,
}

pub fn details(run: &Run) -> Option<Details> {
    let transfer = run.transfer()?;
    let is_moving = !run.is_complete() && transfer.progress.transfer_id.is_some();
    Some(Details {
        direction: if transfer.is_push { Direction::Push } else { Direction::Pull },
        local_path: transfer.local_path.clone(),
        remote_path: transfer.remote_path.clone(),
        purpose: transfer.purpose.as_ref().map(Purpose::name),
        dry_run: transfer.is_dry_run(),
        bytes_sent: is_moving.then_some(transfer.progress.staged_bytes),
        bytes_to_send: is_moving.then_some(transfer.progress.total_bytes),
        error: transfer.error.as_ref().map(Failure::new),
        totals: transfer.totals.clone(),
    })
}

pub fn row(run: &Run) -> Row {
    Row { run_id: run.id.clone(), session: run.session.clone(), details: details(run) }
}

pub fn notification(progress: &TransferProgress, elapsed: Duration) -> Notification {
    Notification {
        phase: if progress.transfer_id.is_some() { "bundle_transfer" } else { "comparing" },
        transfer_id: progress.transfer_id.clone(),
        amounts: Amounts {
            bytes_sent: progress.staged_bytes,
            total_bytes: progress.total_bytes,
            chunk_number: progress.frames,
            elapsed_seconds: time::seconds(elapsed),
            resumed: progress.resumed,
        },
    }
}

/// The result of a transfer, or an error with the same fields if some files could not be moved.
pub fn outcome(
    session: &Session,
    request: &Request,
    done: &Transferred,
    elapsed: Duration,
) -> Result<Outcome> {
    let report = &done.report;
    let is_push = request.direction == Direction::Push;
    let seconds = |seconds| time::seconds(Duration::from_secs_f64(seconds));
    let moved = report.moved.iter().map(|moved| moved_file(request, report, moved));
    let same = report.same.iter().map(|file| place(request, report, file));
    let (conflicts, left_out): (Vec<_>, Vec<_>) =
        report.left.iter().partition(|(_, why)| why.is_conflict());
    let mut lists = Lists::default();
    let outcome = Outcome {
        total_bytes: report.total_bytes,
        wire_bytes: report.wire_bytes,
        compression: report.compression(),
        data_transport: report.transport().to_owned(),
        transport_data_seconds: seconds(report.data_seconds),
        transfer_id: report.progress.transfer_id.clone(),
        files_transferred: lists.fit("files_transferred", 3000, moved),
        files_skipped: lists.fit("files_skipped", 1000, same),
        conflicts: lists.fit("conflicts", 900, conflicts.into_iter().map(LeftOut::from)),
        left_out: lists.fit("left_out", 900, left_out.into_iter().map(LeftOut::from)),
        changed_at_destination: lists.paths("changed_at_destination", &report.kept),
        folders_created: lists.paths("folders_created", &report.folders_created),
        deleted: lists.paths("deleted", &report.deleted),
        run_bits_changed: lists.paths("run_bits_changed", &report.run_bits_changed),
        skipped: lists.fit("skipped", 1500, report.skipped.iter().cloned()),
        skipped_note: done.skipped_note.clone(),
        warning: done.may_be_outdated.then_some(OUTDATED),
        full_lists: if lists.is_cut { keep_lists(request, report).ok() } else { None },
        resumed_bytes: Some(report.progress.resumed_bytes).filter(|bytes| *bytes > 0),
        webrtc: done.peer.map(|peer| Webrtc {
            path: if peer.is_relayed { "relay" } else { "direct" },
            lanes: peer.lanes,
            setup_seconds: time::seconds(peer.setup),
        }),
        dry_run: request.dry_run,
        lease: done.lease.as_ref().map(|lease| super::session::lease(session, lease)),
        timings: Timings {
            manifest_seconds: seconds(report.scan_seconds),
            data_transfer_seconds: seconds(report.data_seconds),
            total_seconds: time::seconds(elapsed),
            publication_seconds: report.publication_seconds.filter(|_| is_push),
        },
        stale: is_push.then(|| stale(&report.stale)),
    };
    let Some(mut error) = report.failure().filter(|_| !request.dry_run) else { return Ok(outcome) };
    if let Value::Object(fields) = json!(outcome) {
        for (name, value) in fields {
            error = error.with(&name, value);
        }
    }
    Err(error)
}

fn place(request: &Request, report: &Report, file: &File) -> Place {
    let (local_path, remote_path) = match report.single {
        true => (request.local.clone(), request.remote.clone()),
        false => (request.local.join(&file.path), format!("{}/{}", request.remote, file.path)),
    };
    let sha256 = file.link.is_none().then_some(file.version.digest);
    Place { local_path, remote_path, link_target: file.link.clone(), sha256 }
}

fn moved_file(request: &Request, report: &Report, moved: &Moved) -> MovedFile {
    let size = moved.file.version.size;
    let was_pulled = request.direction == Direction::Pull && !request.dry_run;
    MovedFile {
        place: place(request, report, &moved.file),
        size,
        compression: moved.compression(),
        wire: was_pulled.then(|| Wire {
            content_bytes: size,
            wire_bytes: moved.wire_bytes,
            wire_ratio: (1000.0 * moved.wire_bytes as f64 / size.max(1) as f64).round() / 1000.0,
            transport: moved.transport.to_string(),
        }),
    }
}

/// Writes a transfer's complete lists of files to disk, replacing the lists from the previous
/// transfer between the same two folders.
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

fn stale(Stale { modules, busy_kernels }: &Stale) -> StaleModules {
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
    StaleModules {
        stale_modules: names.into_iter().cloned().collect(),
        stale_modules_remedy: remedy,
        kernels_not_checked: busy_kernels.clone(),
    }
}
