//! One attempt (round) at a pull, a download or an export.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use base::{Code, Error, Result, files};
use bytes::Bytes;
use tokio::task::block_in_place;
use tokio_util::task::AbortOnDropHandle;

use crate::frames::{Frame, Frames, Item};
use crate::hashes::Hashes;
use crate::links::Guard;
use crate::manifest::{Digest, Digests, File, Found, Manifest, Reason, ancestors};
use crate::pack::pack_list;
use crate::plan::{self, Plan, Send};
use crate::publish::{Destination, remove_empty};
use crate::remote::{Source, interrupted};
use crate::report::Report;
use crate::request::{Mode, Request};
use crate::round::{self, Round, Tally};
use crate::selection::{Filter, Selection};
use crate::stage::{Stage, write_error};
use crate::{names, os, scan};

/// The error detail that marks a failed HTTP range request, so that the transfer can retry over the
/// WebSocket.
pub const BY_RANGE: &str = "by_range";
const RANGES_FROM: u64 = 4 << 20;
/// Content up to this size is sent with the listing, which costs less than another round trip.
const ENCLOSED_BYTES: u64 = 16 << 10;
const RANGE_TRANSPORTS: [&str; 2] =
    ["authenticated_files_proxy", "authenticated_files_proxy_parallel"];

type Fetch = AbortOnDropHandle<Result<(Bytes, Option<u64>)>>;

pub async fn pull(round: &Round<'_>, hashes: &mut Hashes) -> Result<Report> {
    let (request, remote) = (round.request, &round.remote);
    let bases = round.bases();
    if bases.is_empty() && !request.dry_run {
        remote.transport.prepare();
    }
    let mut selection = Selection::new(&request.filter, Vec::new())?;
    if request.filter.reads_ignore_files() {
        selection = Selection::new(&request.filter, remote.ignore_files(&selection).await?)?;
    }
    let mut source = remote.scan(&selection, request, enclose_bytes(request)).await?;
    let root = block_in_place(|| localise(request, &mut source))?;
    let (manifest, single) = (&source.manifest, source.single);
    let paths = round.paths(manifest, &selection, &bases)?;
    let mut found = block_in_place(|| scan::look(&root, &paths, hashes));
    if request.follows_links() {
        protect_links(&mut found);
    }
    let sides = round.sides(manifest, &paths, &found, &bases);
    let plan = plan::plan(&sides);
    let mut tally = Tally::new(&plan);
    let is_whole_folder = request.mode == Mode::Export && !single;
    if request.mode == Mode::Export {
        block_in_place(|| check_export(request, &plan, is_whole_folder))?;
    }
    if request.dry_run {
        return Ok(Report { single, ..round.report(manifest, &plan, tally, Vec::new()) });
    }

    let is_beside = single || is_whole_folder;
    let mut stage =
        Stage::new(if is_beside { request.stage_beside() } else { root.join(&remote.stage) })?;
    let mut items = round::items(&plan);
    let mut refused = Vec::new();
    if !items.is_empty() {
        request.roots.check(&stage.folder)?;
        block_in_place(|| stage.resume(&mut items))?;
        round.begin(
            &items,
            stage.folder.to_string_lossy().into(),
            files::room_to_copy(&stage.folder),
        )?;
        tally.wire_bytes += round.compare(&mut items, &root, single).await?;
        round.open(&items).await?;
        fs::create_dir_all(&stage.folder).map_err(|cause| write_error(&stage.folder, cause))?;
        choose_routes(round, &mut items);
        refused = receive(round, &source, &root, &items, &mut stage, &mut tally).await?;
        remote.transport.close().await?;
        round.record(sides.before(&plan)).await?;
    }
    drop(items);
    block_in_place(|| {
        flush(request, &plan, &stage, &refused)?;
        let mut reasons = manifest.left.iter().chain(&refused).map(|(_, why)| *why);
        let may_yet_be_whole = !round.is_last && reasons.any(|why| why == Reason::Changing);
        // An exported folder normally appears by one rename. If an earlier attempt left part of it
        // in place, the rest is added file by file.
        match is_whole_folder && files_in_place(&plan) == 0 {
            true if may_yet_be_whole => Ok(()),
            true => publish_whole(&root, &plan, &stage, hashes, &mut refused),
            false => publish_each(&root, &plan, &stage, hashes, &mut refused),
        }
    })?;
    round.record(sides.after(&plan, &round::paths_of(&refused))).await?;
    Ok(Report { single, ..round.report(manifest, &plan, tally, refused) })
}

/// Marks local links as not replaceable, even with `overwrite`, for a pull that transfers no links.
fn protect_links(found: &mut [Found]) {
    for found in found {
        let digest = match *found {
            Found::Behind(_, digest) => Some(digest),
            other => other.digest(),
        };
        if digest.is_some_and(|digest| digest.is_link()) {
            *found = Found::Other;
        }
    }
}

fn files_in_place(plan: &Plan) -> usize {
    plan.same.iter().filter(|file| !file.is_folder()).count()
}

/// How much content to request along with the listing. None is requested for a sync, which usually
/// has the files already, or where compression is wanted, as enclosed content is never compressed.
fn enclose_bytes(Request { mode, dry_run, limits, .. }: &Request) -> u64 {
    let most = ENCLOSED_BYTES.min(limits.chunk_size as u64);
    let is_wanted = *mode != Mode::Sync && !dry_run && limits.least_savings(most).is_none();
    if is_wanted { most } else { 0 }
}

/// Drops the manifest's files that must not or cannot be written on this machine, and returns the
/// local folder that its paths are relative to.
fn localise(request: &Request, source: &mut Source) -> Result<PathBuf> {
    let Manifest { files, left, .. } = &mut source.manifest;
    let mut root = request.local.clone();
    if source.single {
        let name = request.local.file_name().and_then(|name| name.to_str());
        let Some(name) = name.filter(|_| request.mode != Mode::Sync) else {
            return Err(Error::new(
                Code::PathNotFound,
                format!("`{}` is not a folder", request.remote),
            )
            .with_hint("To fetch one file, use colab_files with action=download."));
        };
        if request.mode == Mode::Copy && root.is_dir() {
            let message = format!("{} is a folder, and the source is a file", root.display());
            return Err(Error::new(Code::DestinationExists, message)
                .with_hint("End `local_path` with the name that the file is to have."));
        }
        files.iter_mut().for_each(|file| name.clone_into(&mut file.path));
        root.pop();
    } else if root.exists() && !root.is_dir() {
        let message = format!("{} is a file, and the source is a folder", root.display());
        return Err(Error::new(Code::DestinationExists, message));
    }
    files.retain(|file| request.empty_folders || !file.is_folder());
    drop_unchanged(files, &request.unless);
    left.extend(names::take_unfit(files, cfg!(windows), || names::ignores_case(&root)));
    let barred = files.extract_if(.., |file| !request.roots.allows(&root.join(&file.path)));
    left.extend(barred.map(|file| (file.path, Reason::LocalRoots)));
    left.extend(take_unsafe_links(request, &root, files)?);
    Ok(root)
}

/// Drops the files that are unchanged since we `sent` them to the runtime, including those that
/// appear again under a symbolic link that we sent.
fn drop_unchanged(files: &mut Vec<File>, sent: &Digests) {
    let contents: HashSet<&Digest> = sent.values().collect();
    let is_link = |path: &str| sent.get(path).is_some_and(Digest::is_link);
    files.retain(|File { path, version, .. }| {
        let is_linked = || is_link(path) || ancestors(path).any(is_link);
        let is_alias = contents.contains(&version.digest) && is_linked();
        !is_alias && sent.get(path) != Some(&version.digest)
    });
}

fn take_unsafe_links(
    request: &Request,
    root: &Path,
    files: &mut Vec<File>,
) -> Result<Vec<(String, Reason)>> {
    if files.iter().all(|file| file.link.is_none()) {
        return Ok(Vec::new());
    }
    // Check each link as if it were a folder, so that a runtime cannot supply `.venv` as a link.
    let fixed = Selection::new(&Filter { fixed: true, ..Filter::default() }, Vec::new())?;
    let mut guard = Guard::new(root, &request.roots);
    let makes_links = os::MAKES_LINKS && !request.follows_links();
    let refused = files.extract_if(.., |File { path, link, .. }| {
        let Some(target) = link else { return false };
        !(makes_links && fixed.admits(&format!("{path}/")) && guard.allows(path, target))
    });
    let reason = if os::MAKES_LINKS { Reason::Symlink } else { Reason::LinksUnsupported };
    Ok(refused.map(|file| (file.path, reason)).collect())
}

/// The modification time to give a pulled file: normally the source's. It is `None` (keep the time
/// of arrival) if a sync would move the time of the file at `old` backwards or leave it in the same
/// second, as Python and `make` would then miss the change.
fn time_to_give(request: &Request, send: &Send, old: &Path) -> Option<i64> {
    const SECOND: i64 = 1_000_000_000;
    let new = send.file.modified;
    let is_no_later = |old| new / SECOND <= os::modified(&old) / SECOND;
    let is_edit = request.mode == Mode::Sync && send.replaces.is_some();
    if is_edit && old.metadata().is_ok_and(is_no_later) { None } else { Some(new) }
}

/// Fails if an export would overwrite other content or mix with other files. The destination folder
/// may already hold part of the same export.
fn check_export(request: &Request, plan: &Plan, is_folder: bool) -> Result<()> {
    let local = request.local.display();
    let has_others =
        || scan::count_files(&request.local).is_ok_and(|count| count > files_in_place(plan));
    let is_complete = plan.sends.is_empty() && plan.left.is_empty();
    let problem = if is_folder && !is_complete && has_others() {
        format!("{local} is a folder with other content, and an export never replaces one")
    } else if !plan.left.is_empty() {
        format!("{local} exists with other content")
    } else {
        return Ok(());
    };
    Err(Error::new(Code::DestinationExists, problem))
}

/// Chooses HTTP range requests for large files, unless a delta or compression saves more.
fn choose_routes(round: &Round, items: &mut [Item]) {
    let least_savings = round.request.limits.least_savings(items.iter().map(Item::missing).sum());
    for item in items {
        let file = item.send.file;
        item.by_range = round.lanes > 0
            && file.version.size >= RANGES_FROM
            && item.steps.iter().all(|step| step.0.is_none())
            && least_savings.is_none_or(|least| f64::from(file.savings) <= least);
    }
}

/// Downloads the files into the staging folder, and returns those that failed their hash check.
async fn receive(
    round: &Round<'_>,
    source: &Source,
    root: &Path,
    items: &[Item<'_>],
    stage: &mut Stage,
    tally: &mut Tally,
) -> Result<Vec<(String, Reason)>> {
    let least_savings = round.request.limits.least_savings(items.iter().map(Item::missing).sum());
    let mut frames = Frames::new(items, round.frame_bytes(items)).peekable();
    let mut under_way: VecDeque<(Frame, Fetch)> = VecDeque::new();
    let (mut refused, in_flight) = (Vec::new(), round.remote.transport.in_flight());
    let mut arrived: Option<(Frame, Bytes)> = None;
    loop {
        // Start the next requests before writing to disk, so that the network stays busy.
        let window = |frame: &Frame| if frame.by_range { round.lanes } else { in_flight };
        while let Some(frame) = frames.next_if(|frame| under_way.len() < window(frame)) {
            let fetch = fetch(round, source, items, &frame, least_savings)?;
            under_way.push_back((frame, fetch));
        }
        if let Some((frame, content)) = arrived.take() {
            let mut content = &content[..];
            block_in_place(|| {
                for piece in &frame.pieces {
                    let send = &items[piece.item].send;
                    let (file, old) = (send.file, root.join(&send.file.path));
                    if !file.is_regular() {
                        continue;
                    }
                    let modified = time_to_give(round.request, send, &old);
                    if stage.write(file, modified, piece, &old, &mut content)? == Some(false) {
                        refused.push((file.path.clone(), Reason::Changing));
                    }
                }
                Ok::<_, Error>(())
            })?;
        }
        let Some((frame, fetch)) = under_way.pop_front() else { return Ok(refused) };
        let (content, packed) = fetch.await.map_err(Error::internal)??;
        let transport = match frame.by_range {
            true => RANGE_TRANSPORTS[usize::from(round.lanes > 1)],
            false => round.remote.transport.name(),
        };
        tally.count(&frame, packed, transport, round.meter);
        arrived = Some((frame, content));
    }
}

fn fetch(
    round: &Round,
    source: &Source,
    items: &[Item],
    frame: &Frame,
    least_savings: Option<f64>,
) -> Result<Fetch> {
    let mut ranges = Vec::new();
    for piece in &frame.pieces {
        let path = if source.single { "" } else { &items[piece.item].send.file.path };
        ranges.extend(piece.ranges().map(|(at, length)| (path, at, length)));
    }
    let (remote, length) = (round.remote.clone(), frame.content_bytes());
    Ok(AbortOnDropHandle::new(match ranges[..] {
        _ if let Some(content) = source.enclosed(&ranges) => {
            tokio::spawn(async { Ok((content, None)) })
        }
        [(path, at, _)] if frame.by_range => {
            let real =
                if source.single { source.real.clone() } else { format!("{}/{path}", source.real) };
            tokio::spawn(async move {
                let content = remote.transport.range(&real, at..at + length).await;
                Ok((content.map_err(|cause| interrupted(&cause).with(BY_RANGE, true))?, None))
            })
        }
        _ => {
            let list = pack_list(&ranges)?;
            tokio::spawn(async move { remote.read(list, length, least_savings).await })
        }
    }))
}

/// Flushes the staged files that a power cut must not lose: those that replace a file and, except
/// in a sync, all others too, as their runtime may be about to be released.
fn flush(
    request: &Request,
    plan: &Plan,
    stage: &Stage,
    refused: &[(String, Reason)],
) -> Result<()> {
    let refused = round::paths_of(refused);
    let staged = plan.sends.iter().filter(|send| !refused.contains(send.file.path.as_str()));
    let staged = staged.filter(|send| send.file.is_regular());
    let precious = staged.filter(|send| send.replaces.is_some() || request.mode != Mode::Sync);
    let parts: Vec<PathBuf> = precious.map(|send| stage.part(send.file)).collect();
    os::flush(&parts).map_err(|cause| write_error(&stage.folder, cause))
}

fn publish_each(
    root: &Path,
    plan: &Plan,
    stage: &Stage,
    hashes: &mut Hashes,
    refused: &mut Vec<(String, Reason)>,
) -> Result<()> {
    apply(Destination { root, hashes }, plan, stage, refused);
    files::remove(&stage.folder)
}

/// Assembles the folder inside the staging folder, and moves it into place with one rename.
fn publish_whole(
    root: &Path,
    plan: &Plan,
    stage: &Stage,
    hashes: &mut Hashes,
    refused: &mut Vec<(String, Reason)>,
) -> Result<()> {
    if plan.sends.is_empty() {
        return files::remove(&stage.folder);
    }
    let tree = stage.folder.join("tree");
    fs::create_dir(&tree).map_err(|cause| write_error(&tree, cause))?;
    apply(Destination { root: &tree, hashes }, plan, stage, refused);
    // Recreate the empty folders that the destination already had, as its old tree is deleted.
    for folder in plan.same.iter().map(|folder| tree.join(&folder.path)) {
        fs::create_dir_all(&folder).map_err(|cause| write_error(&folder, cause))?;
    }
    if root.is_dir() {
        remove_empty(root).map_err(|cause| Error::io("replace", root, cause))?;
    }
    files::rename(&tree, root).map_err(|cause| write_error(root, cause))?;
    files::remove(&stage.folder)
}

fn apply(mut to: Destination, plan: &Plan, stage: &Stage, refused: &mut Vec<(String, Reason)>) {
    let mut newly = Vec::new();
    let mut note = |path: &str, made: Result<(), Reason>| {
        newly.extend(made.err().map(|reason| (path.to_owned(), reason)));
    };
    let unverified = round::paths_of(refused);
    for (path, digest) in &plan.removals {
        note(path, to.remove(path, *digest));
    }
    for send in plan.sends.iter().filter(|send| !unverified.contains(send.file.path.as_str())) {
        note(&send.file.path, to.rename(&stage.part(send.file), send));
    }
    for (path, executable) in &plan.modes {
        note(path, to.set_mode(path, *executable));
    }
    refused.append(&mut newly);
}
