//! Asks the agent about a folder on the runtime. Nothing that comes back is taken on trust.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base::{Code, Error, Result};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use operations::{
    Encoded, ListPage, ListSize, OpenRound, Operation, ReadIgnoreFiles, ReadRanges, Round,
    ScanFolder, SignBlocks, Walk, WriteFrame,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::task::block_in_place;

use crate::delta::SUM_BYTES;
use crate::manifest::{
    Digest, File, Found, Manifest, Reason, Skipped, Version, ancestors, is_plain, untrustworthy,
};
use crate::pack::{pack_list, unpack, unpack_list};
use crate::report::Stale;
use crate::request::{Limits, Request};
use crate::scan::is_selected;
use crate::selection::Selection;
use crate::transport::{Answer, IN_FLIGHT, Message, Payload, Transport};

const LARGEST_MANIFEST: usize = 128 << 20;
/// The estimated bytes that looking up one path adds to a message, besides the path itself.
const LOOK_BYTES: usize = 60;

/// A folder on the runtime, as accessed during one attempt (round) at a transfer.
#[derive(Clone)]
pub struct Remote {
    pub transport: Arc<dyn Transport>,
    pub folder: String,
    pub stage: String,
    pub round: String,
    pub page: usize,
    image_folders: Vec<String>,
    follows_links: bool,
}

#[derive(Deserialize)]
pub struct Listing {
    real: String,
    single: bool,
    files: Vec<File>,
    skipped: Vec<Skipped<usize>>,
    left: Vec<(String, Reason)>,
    #[serde(default)]
    occupied: HashSet<String>,
    #[serde(default)]
    enclosed: HashMap<String, String>,
}

pub struct Source {
    pub manifest: Manifest,
    /// The folder's real path on the runtime.
    pub real: String,
    /// Whether the source is a single file, whose path in the manifest is empty.
    pub single: bool,
    /// The content of small files that came with the listing, in hexadecimal, by path.
    enclosed: HashMap<String, String>,
}

impl Source {
    /// The content of these ranges, if all of it came with the listing. Its hash has not been
    /// checked yet.
    pub fn enclosed(&self, ranges: &[(&str, u64, u64)]) -> Option<Bytes> {
        let mut content = Vec::new();
        for &(path, at, length) in ranges {
            let whole = hex::decode(self.enclosed.get(path)?).ok()?;
            content.extend(whole.get(at as usize..)?.get(..length as usize)?);
        }
        Some(content.into())
    }
}

#[derive(Default)]
pub struct Destination {
    pub free_bytes: u64,
    pub has_stage: bool,
    pub found: Vec<Found>,
    /// The files that an earlier attempt partly sent: each one's index in `found`, its expected
    /// hash and the bytes received.
    pub staged: Vec<(usize, (Digest, u64))>,
}

#[derive(Default, Deserialize)]
pub struct Published {
    pub refused: Vec<(String, Reason)>,
    pub stale: Option<Stale>,
    pub milliseconds: Option<u32>,
}

/// One message of a push, ready to be sent.
pub struct OutgoingFrame {
    pub number: u64,
    pub buffers: Vec<Bytes>,
    pub is_packed: bool,
    pub is_last: bool,
    /// Whether any message in the same attempt (round) of this push carries file content.
    pub round_has_content: bool,
}

impl Remote {
    /// `page` is the most bytes of a list to put in one message.
    pub fn new(request: &Request, transport: Arc<dyn Transport>, page: usize) -> Self {
        Self {
            transport,
            folder: request.remote.clone(),
            stage: request.stage_name(),
            round: base::random_id(),
            page,
            image_folders: request.image_folders.clone(),
            follows_links: request.follows_links(),
        }
    }

    pub async fn ignore_files(&self, within: &Selection) -> Result<Vec<(String, String)>> {
        let read = ReadIgnoreFiles { walk: self.walk(within) };
        let (_, list) = self.call(read, Vec::new(), 0, Payload::Metadata).await?;
        unpack_list(&list)
    }

    /// Lists the selected files on the runtime. If they total at most `enclose_bytes`, the reply
    /// also includes their content.
    pub async fn scan(
        &self,
        selection: &Selection,
        Request { limits, only, empty_folders, .. }: &Request,
        enclose_bytes: u64,
    ) -> Result<Source> {
        let walk = self.walk(selection);
        let scan = |page| ScanFolder {
            walk: walk.clone(),
            page,
            max_files: limits.max_files,
            max_bytes: limits.max_total_bytes,
            enclose_bytes,
            empty_folders: *empty_folders,
        };
        let only = only.as_ref().map(pack_list).transpose()?;
        let listing = self.paged(scan, only).await?;
        block_in_place(|| checked(listing, selection, limits))
    }

    /// Fetches a long list, which the runtime builds once and sends page by page. `given` is extra
    /// input, sent with the first request.
    pub async fn paged<O: Operation<Reply = ListSize>, T: DeserializeOwned>(
        &self,
        operation_for: impl Fn(ListPage) -> O,
        given: Option<Bytes>,
    ) -> Result<T> {
        let page = |offset: usize, given: Option<Bytes>| {
            let operation =
                operation_for(ListPage { id: self.round.clone(), offset, length: self.page });
            let weight = given.as_ref().map_or(offset.min(self.page), Bytes::len);
            self.call(operation, given.into_iter().collect(), weight, Payload::Metadata)
        };
        let (ListSize { size }, first) = page(0, given).await?;
        if size > LARGEST_MANIFEST {
            let most = LARGEST_MANIFEST >> 20;
            return Err(untrustworthy(format!(
                "its list of files has {size} bytes, over {most} MiB"
            )));
        }
        let mut packed = first.to_vec();
        let rest: Vec<_> = (self.page..size).step_by(self.page).map(|at| page(at, None)).collect();
        let mut rest = stream::iter(rest).buffered(IN_FLIGHT);
        while let Some((_, next)) = rest.try_next().await? {
            packed.extend(next.iter().take(self.page));
        }
        block_in_place(|| unpack_list(&packed))
    }

    /// Asks what the runtime has at each path. This also tells the agent that a new attempt (round)
    /// at the push has begun.
    pub async fn look(&self, paths: &[&str]) -> Result<Destination> {
        let weight = |path: &&str| path.len() + LOOK_BYTES;
        let look = |page: &'_ [&'_ str]| {
            let (count, weight, list) =
                (page.len(), page.iter().map(weight).sum(), pack_list(&page));
            async move {
                let open = OpenRound { round: self.round() };
                let answer = self.call(open, vec![list?], weight, Payload::Metadata).await?;
                Ok::<_, Error>((count, answer))
            }
        };
        let looks: Vec<_> = pages(paths, self.page, weight).map(look).collect();
        let mut answers = stream::iter(looks).buffered(IN_FLIGHT);
        let mut all = Destination::default();
        while let Some((count, (stage, list))) = answers.try_next().await? {
            let page: Vec<(Found, Option<(Digest, u64)>)> = unpack_list(&list)?;
            if page.len() != count {
                return Err(untrustworthy(format!("it described {} of {count} paths", page.len())));
            }
            for (found, staged) in page {
                all.staged.extend(staged.map(|staged| (all.found.len(), staged)));
                all.found.push(found);
            }
            all.free_bytes = stage.free_bytes;
            all.has_stage = stage.has_stage;
        }
        Ok(all)
    }

    /// Fetches the block checksums of files on the runtime. Each file is given as its path, its
    /// block size and the number of blocks to checksum.
    pub async fn sign(&self, files: &[(&str, u64, u64)]) -> Result<Bytes> {
        let length = files.iter().map(|(_, _, count)| count * SUM_BYTES as u64).sum();
        let list = vec![pack_list(&files)?];
        let sign = SignBlocks { folder: self.folder.clone(), follows_links: self.follows_links };
        let (_, sums) = self.call(sign, list, length as usize, Payload::Metadata).await?;
        exactly(sums, length)
    }

    /// The content of the ranges in `list`, and its size on the wire if it was compressed.
    pub async fn read(
        &self,
        list: Bytes,
        length: u64,
        least_savings: Option<f64>,
    ) -> Result<(Bytes, Option<u64>)> {
        let (folder, follows_links) = (self.folder.clone(), self.follows_links);
        let read = ReadRanges { folder, follows_links, least_savings };
        let (reply, content) = self.call(read, vec![list], length as usize, Payload::Read).await?;
        if reply.packed {
            Ok((exactly(unpack(&content, length)?, length)?, Some(content.len() as u64)))
        } else {
            Ok((exactly(content, length)?, None))
        }
    }

    /// Sends one message (frame) of a push. The last one also makes the runtime move the staged
    /// files into place, and returns the outcome.
    pub async fn write(&self, frame: OutgoingFrame) -> Result<Option<Published>> {
        let write = WriteFrame {
            round: self.round(),
            frame: frame.number,
            packed: frame.is_packed,
            publish: frame.is_last,
        };
        let payload =
            Payload::Write { has_content: frame.round_has_content, publishes: frame.is_last };
        let weight = frame.buffers.iter().map(Bytes::len).sum();
        let (_, report) = self.call(write, frame.buffers, weight, payload).await?;
        frame.is_last.then(|| unpack_list(&report)).transpose()
    }

    fn walk(&self, selection: &Selection) -> Walk {
        Walk {
            folder: self.folder.clone(),
            rules: selection.for_runtime(),
            image_folders: self.image_folders.clone(),
            follows_links: self.follows_links,
        }
    }

    fn round(&self) -> Round {
        Round { folder: self.folder.clone(), stage: self.stage.clone(), id: self.round.clone() }
    }

    /// Calls the agent, and returns its reply and the bytes that came with the reply.
    async fn call<O: Operation>(
        &self,
        operation: O,
        buffers: Vec<Bytes>,
        weight: usize,
        payload: Payload,
    ) -> Result<(O::Reply, Bytes)> {
        let message = Message { operation: Encoded::new(&operation), buffers, weight, payload };
        let Answer { result, content } = self.transport.call(message).await?;
        Ok((serde_json::from_value(result).map_err(untrustworthy)?, content))
    }
}

/// Splits the items into pages that weigh at most `limit`. A heavier item gets a page to itself.
pub fn pages<T>(
    mut items: &[T],
    limit: usize,
    weight: impl Fn(&T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fitting = items.iter().take_while(|item| {
            total += weight(item);
            total <= limit
        });
        items.split_off(..fitting.count().max(1))
    })
}

/// Validates a runtime's file listing, and refuses one that an honest agent could not have made.
pub fn checked(listing: Listing, selection: &Selection, limits: &Limits) -> Result<Source> {
    let Listing { real, single, mut files, skipped, left, occupied, enclosed } = listing;
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let named = |it: Skipped<usize>| Skipped {
        rule: selection.name(it.rule),
        count: it.count,
        examples: it.examples,
        ..Skipped::default()
    };
    let skipped = skipped.into_iter().map(named).collect();
    let manifest = Manifest { files, skipped, left, occupied };
    limits.check("", manifest.files.len(), manifest.total_bytes())?;
    for (index, file) in manifest.files.iter().enumerate() {
        let path = &file.path;
        let is_sound = match single {
            true => path.is_empty() && file.is_regular(),
            false => is_plain(path) && is_selected(selection, path) && fits_its_kind(file),
        };
        let is_repeat = index > 0 && manifest.files[index - 1].path == *path;
        if !is_sound || is_repeat || ancestors(path).any(|above| manifest.has(above)) {
            return Err(untrustworthy(format!("it lists the path {path:?}")));
        }
    }
    Ok(Source { manifest, real, single, enclosed })
}

fn fits_its_kind(file: &File) -> bool {
    match &file.link {
        Some(target) => !file.is_folder() && file.version == Version::of_link(target),
        None if file.is_folder() => file.version == Version::EMPTY_FOLDER,
        None => !file.version.digest.is_link(),
    }
}

fn exactly(content: Bytes, length: u64) -> Result<Bytes> {
    match content.len() as u64 {
        found if found == length => Ok(content),
        found if found > length => Err(untrustworthy(format!("it sent more than {length} bytes"))),
        found => Err(untrustworthy(format!("it sent {found} of {length} bytes"))),
    }
}

pub fn interrupted(cause: &Error) -> Error {
    Error::new(Code::TransferFailed, cause.message())
}
