//! One attempt (round) at a push of local files to a runtime.

use base::{Error, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use serde::Serialize;
use tokio::task::block_in_place;

use crate::delta::Step;
use crate::frames::{Frame, Frames, Item};
use crate::hashes::Hashes;
use crate::manifest::{Digest, folders_of};
use crate::pack::{pack, pack_list};
use crate::plan::{self, Plan};
use crate::remote::{OutgoingFrame, Published, pages};
use crate::report::Report;
use crate::round::{self, Round, Tally};
use crate::skipped::with_note;
use crate::{ignore_files, os, scan, stage};

/// A file as described to the agent: its path, size and hash, the hash of the version that it may
/// replace, its executable bit, its modification time, and its target if it is a link.
type Description<'a> = (&'a str, u64, Digest, Option<Digest>, Option<bool>, i64, Option<&'a str>);

/// The metadata sent with each message of a push: the file parts in it, deletions and mode changes.
#[derive(Default, Serialize)]
struct Head<'a> {
    pieces: Vec<(Description<'a>, u64, &'a [Step])>,
    removals: &'a [(&'a str, Digest)],
    modes: &'a [(&'a str, bool)],
}

pub async fn push(round: &Round<'_>, hashes: &mut Hashes) -> Result<Report> {
    let (request, root) = (round.request, &round.request.local);
    request.filter.check_source(root)?;
    let bases = round.bases();
    if bases.is_empty() && !request.dry_run {
        round.remote.transport.prepare();
    }
    let (selection, (mut source, withheld)) = block_in_place(|| {
        let selection = ignore_files::selection(root, &request.filter, &request.roots)?;
        let scanned = scan::scan(root, &selection, &request.roots, &request.limits, hashes)?;
        Ok::<_, Error>((selection, scanned))
    })?;
    source.files.retain(|file| request.empty_folders || !file.is_folder());
    let paths = round.paths(&source, &selection, &bases);
    let mut paths = paths.map_err(|error| with_note(error, &source.skipped))?;
    if !withheld.is_empty() {
        // A skipped credential file still exists here, so it must not be treated as deleted.
        paths.retain(|path| !folders_of(path).chain([*path]).any(|it| withheld.contains(it)));
    }
    // Likewise, a once empty folder that now holds only skipped files has not been deleted.
    paths.retain(|path| !path.ends_with('/') || source.has(path) || !root.join(path).is_dir());
    let destination = round.remote.look(&paths).await?;
    let sides = round.sides(&source, &paths, &destination.found, &bases);
    let plan = plan::plan(&sides);
    let mut tally = Tally::new(&plan);
    if request.dry_run {
        return Ok(round.report(&source, &plan, tally, Vec::new()));
    }

    let mut items = round::items(&plan);
    for (index, (digest, length)) in &destination.staged {
        if let Ok(at) = items.binary_search_by_key(&paths[*index], |it| &it.send.file.path) {
            let version = items[at].send.file.version;
            items[at].staged =
                if version.digest == *digest { version.size.min(*length) } else { 0 };
        }
    }
    if !items.is_empty() {
        let stage = format!("{}/{}", request.remote, round.remote.stage);
        round.begin(&items, stage, Some(destination.free_bytes))?;
        tally.wire_bytes += round.compare(&mut items, root, false).await?;
        round.open(&items).await?;
        round.record(sides.before(&plan)).await?;
    }
    let is_idle = items.is_empty() && plan.removals.is_empty() && plan.modes.is_empty();
    let Published { refused, stale, milliseconds } = match is_idle && !destination.has_stage {
        true => Published::default(),
        false => send(round, &plan, &items, &mut tally).await?,
    };
    drop(items);
    round.record(sides.after(&plan, &round::paths_of(&refused))).await?;
    round.remote.transport.close().await?;
    Ok(Report {
        stale: stale.unwrap_or_default(),
        publication_seconds: milliseconds.map(|it| f64::from(it) / 1000.0),
        ..round.report(&source, &plan, tally, refused)
    })
}

async fn send(
    round: &Round<'_>,
    plan: &Plan<'_>,
    items: &[Item<'_>],
    tally: &mut Tally,
) -> Result<Published> {
    let remote = &round.remote;
    let least_savings = round.request.limits.least_savings(items.iter().map(Item::missing).sum());
    let removals: Vec<_> = plan.removals.iter().map(|(path, digest)| (*path, *digest)).collect();
    let mut parts: Vec<(Frame, Head)> = Vec::new();
    for removals in pages(&removals, remote.page, |(path, _)| path.len() + 40) {
        parts.push((Frame::default(), Head { removals, ..Head::default() }));
    }
    for modes in pages(&plan.modes, remote.page, |(path, _)| path.len()) {
        parts.push((Frame::default(), Head { modes, ..Head::default() }));
    }
    if parts.is_empty() && items.is_empty() {
        parts.push(Default::default());
    }
    let mut frames = Frames::new(items, round.frame_bytes(items));
    let mut parts = parts.into_iter();
    let mut next_part = || parts.next().or_else(|| Some((frames.next()?, Head::default())));

    let (mut upcoming, mut number) = (next_part(), 0);
    let mut under_way = FuturesOrdered::new();
    loop {
        while under_way.len() < remote.transport.in_flight()
            && let Some((frame, head)) = upcoming.take()
        {
            upcoming = next_part();
            let (buffers, packed) =
                block_in_place(|| fill(round, items, &frame, head, least_savings))?;
            let outgoing = OutgoingFrame {
                number,
                buffers,
                is_packed: packed.is_some(),
                is_last: upcoming.is_none(),
                round_has_content: !items.is_empty(),
            };
            number += 1;
            under_way.push_back(async move { (frame, packed, remote.write(outgoing).await) });
        }
        let Some((frame, packed, answer)) = under_way.next().await else {
            return Err(Error::internal("a push ended without being published"));
        };
        let published = answer?;
        tally.count(&frame, packed, remote.transport.name(), round.meter);
        if let Some(published) = published {
            return Ok(published);
        }
    }
}

/// Reads the content for one message (frame). Returns the message's buffers, and the compressed
/// size of the content if it was compressed.
fn fill(
    round: &Round,
    items: &[Item],
    frame: &Frame,
    head: Head,
    least_savings: Option<f64>,
) -> Result<(Vec<Bytes>, Option<u64>)> {
    let (mut pieces, mut content) = (Vec::new(), vec![0; frame.content_bytes() as usize]);
    let mut rest = &mut content[..];
    for piece in &frame.pieces {
        let plan::Send { file, replaces, executable } = items[piece.item].send;
        let (version, replaces) = (file.version, replaces.map(|old| old.digest));
        let (path, link) = (file.path.as_str(), file.link.as_deref());
        let description =
            (path, version.size, version.digest, replaces, executable, file.modified, link);
        pieces.push((description, piece.at, &piece.steps[..]));
        let source = os::open_to_read(&round.request.local.join(&file.path)).ok();
        for (at, length) in piece.ranges() {
            let bytes = rest.split_off_mut(..length as usize).unwrap_or_default();
            stage::read_or_zero(source.as_ref(), at, bytes);
        }
    }
    let packed = pack(&content, least_savings);
    let size = packed.as_ref().map(|packed| packed.len() as u64);
    let mut buffers = vec![pack_list(&Head { pieces, ..head })?];
    buffers.extend((!content.is_empty()).then(|| packed.unwrap_or(content).into()));
    Ok((buffers, size))
}
