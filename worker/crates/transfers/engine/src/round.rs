//! The steps that push and pull share within one attempt (round) at a transfer.

use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

use base::{Code, Error, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest as _, Sha256};
use tokio::task::block_in_place;

use crate::delta::{self, SUM_BYTES, Signature, Step};
use crate::frames::{Frame, Item};
use crate::manifest::{File, Found, Manifest, Reason, ancestors, is_plain};
use crate::os;
use crate::plan::{Plan, Sides};
use crate::record::{Base, Bases, Record};
use crate::remote::{Remote, pages};
use crate::report::{Meter, Moved, Report};
use crate::request::{Direction, Mode, Request};
use crate::scan::is_selected;
use crate::selection::Selection;
use crate::transport::IN_FLIGHT;

/// The message sizes for successive attempts. A proxy that refuses a large message just closes the
/// socket, so each broken attempt is retried with smaller messages.
pub const FRAME_BYTES: [usize; 4] = [1 << 20, 256 << 10, 64 << 10, 16 << 10];
/// A transfer of at least this size uses the largest messages (frames) that the caller allows. A
/// message costs the runtime about the same whatever its size, and larger ones keep more data in
/// flight. A smaller transfer gains more from arriving in small steps.
const LARGE_FROM: u64 = 32 << 20;
/// The smallest file that is compared block by block. A smaller one is cheaper to send whole.
const DELTA_FROM: u64 = 64 << 10;

pub struct Round<'a> {
    pub request: &'a Request,
    pub remote: Remote,
    pub meter: &'a Meter,
    pub lanes: usize,
    pub began: Instant,
    /// Whether this is the last attempt, so that a file that changes during it is not retried.
    pub is_last: bool,
}

impl Round<'_> {
    pub fn frame_bytes(&self, items: &[Item]) -> usize {
        let is_large = self.remote.page == FRAME_BYTES[0]
            && self.remote.transport.takes_large_frames()
            && items.iter().map(Item::missing).sum::<u64>() >= LARGE_FROM;
        let most = self.request.limits.chunk_size;
        if is_large { most } else { most.min(self.remote.page) }
    }

    pub fn bases(&self) -> Bases {
        match self.request.mode {
            Mode::Sync => block_in_place(|| Record::of(self.request).load()),
            Mode::Copy | Mode::Export => Bases::new(),
        }
    }

    pub async fn record(&self, changes: Vec<(&str, Option<Base>)>) -> Result<()> {
        match self.request.mode {
            Mode::Sync => Record::of(self.request).amend(changes).await,
            Mode::Copy | Mode::Export => Ok(()),
        }
    }

    /// The paths to check in the destination: the source's, then previously synced paths that the
    /// source no longer has. A path that was only skipped does not count as deleted.
    pub fn paths<'a>(
        &self,
        source: &'a Manifest,
        selection: &Selection,
        bases: &'a Bases,
    ) -> Result<Vec<&'a str>> {
        // An empty source more likely means a wrong path or a new machine than "delete everything".
        let is_lacking = |why: Reason| why.is_failure() || why == Reason::LinkOutside;
        let has_no_file = source.files.iter().all(File::is_folder);
        if has_no_file && !source.left.iter().any(|(_, why)| is_lacking(*why)) {
            return Err(Error::new(Code::EmptySelection, "the source has no file to transfer")
                .with("skipped", &source.skipped)
                .with("left_out", source.left.iter().take(20).collect::<Vec<_>>()));
        }
        let unseen: HashSet<&str> = source.left.iter().map(|(path, _)| path.as_str()).collect();
        let is_gone = |path: &&str| {
            !source.has(path)
                && is_plain(path)
                && is_selected(selection, path)
                && !(path.ends_with('/') && source.has_folder(path))
                && !ancestors(path).chain(["", path]).any(|path| unseen.contains(path))
                && self.request.roots.allows(&self.request.local.join(path))
        };
        let gone = bases.keys().map(String::as_str).filter(is_gone);
        Ok(source.files.iter().map(|file| file.path.as_str()).chain(gone).collect())
    }

    pub fn sides<'a>(
        &self,
        source: &'a Manifest,
        paths: &[&'a str],
        found: &'a [Found],
        bases: &'a Bases,
    ) -> Sides<'a> {
        let Request { direction, overwrite, delete, .. } = *self.request;
        let gone = paths.iter().copied().zip(found.iter().copied()).skip(source.files.len());
        Sides {
            direction,
            overwrite,
            delete,
            source: &source.files,
            found,
            gone: gone.collect(),
            bases,
        }
    }

    /// Checks that the destination has enough `free` space, and sets the progress meter's totals.
    pub fn begin(&self, items: &[Item], stage: String, free: Option<u64>) -> Result<()> {
        let total: u64 = items.iter().map(|item| item.send.file.version.size).sum();
        let staged: u64 = items.iter().map(|item| item.staged).sum();
        let needed = total - staged;
        if let Some(free) = free.filter(|free| *free < needed) {
            let room = match self.request.direction {
                Direction::Push => format!("the runtime's disk has {free} free"),
                Direction::Pull => {
                    format!("this machine's disk has {free} free beyond its reserve")
                }
            };
            let message = format!("{needed} bytes are needed, and {room}");
            return Err(Error::new(Code::DiskFull, message)
                .with("needed_bytes", needed)
                .with("free_bytes", free));
        }
        let mut id = Sha256::new_with_prefix(&stage);
        for file in items.iter().map(|item| item.send.file) {
            id.update(&file.path);
            id.update(file.version.digest.0);
        }
        self.meter.update(|progress| {
            progress.transfer_id = Some(hex::encode(&id.finalize()[..8]));
            progress.staging_path = Some(stage);
            (progress.total_bytes, progress.staged_bytes) = (total, staged);
            progress.resumed_bytes = staged;
        });
        Ok(())
    }

    /// Finds the blocks that the destination already has, so that only the rest is sent. `single`
    /// means that the remote path is itself the file. Returns the bytes of checksums received.
    pub async fn compare(&self, items: &mut [Item<'_>], root: &Path, single: bool) -> Result<u64> {
        let (is_push, page) = (self.request.direction == Direction::Push, self.remote.page);
        let mut wanted = Vec::new();
        for (index, Item { send, staged, .. }) in items.iter().enumerate() {
            let (old, new) = (send.replaces.map_or(0, |old| old.size), send.file.version.size);
            // In a push the runtime reports the old size, so cap it before it sets our memory use.
            let signed = if is_push { old.min(new.saturating_mul(16)) } else { new };
            let (block, file) = (delta::block_size(signed, page), send.file);
            if old.min(new - staged) >= DELTA_FROM {
                wanted
                    .push((index, (if single { "" } else { &*file.path }, block, signed / block)));
            }
        }
        let batches = pages(&wanted, page, |(_, it)| it.0.len() + it.2 as usize * SUM_BYTES);
        let mut signings = Vec::new();
        for batch in batches {
            let files: Vec<_> = batch.iter().map(|(_, file)| *file).collect();
            signings.push(async move { Ok::<_, Error>((batch, self.remote.sign(&files).await?)) });
        }
        let (mut answers, mut cost) = (stream::iter(signings).buffered(IN_FLIGHT), 0);
        while let Some((batch, sums)) = answers.try_next().await? {
            cost += sums.len() as u64;
            let mut rest = sums.as_chunks().0;
            for &(index, (_, block, count)) in batch {
                let sums = rest.split_off(..count as usize).unwrap_or_default();
                let (signature, file) =
                    (Signature { block: block as usize, sums }, items[index].send.file);
                let search = |local| match is_push {
                    true => delta::to_push(local, file.version.size, &signature),
                    false => delta::to_pull(local, file.version.size, &signature),
                };
                let local = root.join(&file.path);
                if let Ok(steps) = block_in_place(|| os::open_to_read(&local).and_then(search)) {
                    items[index].steps = steps;
                }
            }
        }
        Ok(cost)
    }

    /// Readies the transport for what [`Self::compare`] has left to send.
    pub async fn open(&self, items: &[Item<'_>]) -> Result<()> {
        self.remote.transport.open(&self.remote.stage, items.iter().map(Item::missing).sum()).await
    }

    /// Builds the report for a plan that was carried out, except for the `refused` files.
    pub fn report(
        &self,
        source: &Manifest,
        plan: &Plan,
        mut tally: Tally,
        refused: Vec<(String, Reason)>,
    ) -> Report {
        let undone: HashSet<&str> = refused.iter().map(|(path, _)| path.as_str()).collect();
        let done = |path: &str| (!undone.contains(path)).then(|| path.to_owned());
        tally.moved.retain(|moved| !undone.contains(moved.file.path.as_str()));
        let folders = tally.moved.extract_if(.., |moved| moved.file.is_folder());
        let folders_created = folders.map(|moved| moved.file.path).collect();
        let left = plan.left.iter().map(|(path, reason)| ((*path).to_owned(), *reason));
        let mut same: Vec<File> = plan.same.iter().map(|file| (*file).clone()).collect();
        same.retain(|file| !file.is_folder());
        Report {
            moved: tally.moved,
            same,
            folders_created,
            deleted: plan.removals.keys().filter_map(|path| done(path)).collect(),
            run_bits_changed: plan.modes.iter().filter_map(|(path, _)| done(path)).collect(),
            kept: plan.kept.iter().map(|path| (*path).to_owned()).collect(),
            left: source.left.iter().cloned().chain(left).chain(refused).collect(),
            skipped: source.skipped.clone(),
            total_bytes: source.total_bytes(),
            wire_bytes: tally.wire_bytes,
            scan_seconds: (tally.began - self.began).as_secs_f64(),
            data_seconds: tally.began.elapsed().as_secs_f64(),
            progress: self.meter.read(),
            ..Report::default()
        }
    }
}

/// One [`Item`] for each file to send. It is sent whole unless [`Round::compare`] finds shared
/// blocks.
pub fn items<'a>(plan: &Plan<'a>) -> Vec<Item<'a>> {
    let whole = |send: &crate::plan::Send<'a>| {
        let steps = vec![Step(None, send.file.version.size)];
        Item { send: *send, staged: 0, steps, by_range: false }
    };
    plan.sends.iter().map(whole).collect()
}

pub fn paths_of(refused: &[(String, Reason)]) -> HashSet<&str> {
    refused.iter().map(|(path, _)| path.as_str()).collect()
}

/// The bytes sent over the network, in total and for each file.
pub struct Tally {
    began: Instant,
    moved: Vec<Moved>,
    pub wire_bytes: u64,
}

impl Tally {
    pub fn new(plan: &Plan) -> Self {
        let moved = plan.sends.iter().map(|send| Moved {
            file: send.file.clone(),
            wire_bytes: 0,
            compressed: false,
            transport: "none".into(),
        });
        Self { began: Instant::now(), moved: moved.collect(), wire_bytes: 0 }
    }

    /// Counts one transferred message (frame). `packed` is its compressed size, if it was
    /// compressed.
    pub fn count(
        &mut self,
        frame: &Frame,
        packed: Option<u64>,
        transport: &'static str,
        meter: &Meter,
    ) {
        let content = frame.content_bytes();
        let wire = packed.unwrap_or(content);
        self.wire_bytes += wire;
        for piece in &frame.pieces {
            let share: u64 = piece.ranges().map(|(_, length)| length).sum();
            let moved = &mut self.moved[piece.item];
            moved.wire_bytes += share * wire / content.max(1);
            moved.compressed |= packed.is_some();
            moved.transport = transport.into();
        }
        let built = frame.pieces.iter().flat_map(|piece| &piece.steps).map(|step| step.1);
        meter.update(|progress| {
            progress.staged_bytes += built.sum::<u64>();
            progress.frames += 1;
        });
    }
}
