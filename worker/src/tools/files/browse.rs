use std::path::PathBuf;

use base::time::Timestamp;
use base::{Code, Error, Result, time};
use model::{Route, Session};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use sync::{Direction, Filter, Mode, Request};
use transfers::remote_path;

use crate::render::{Reply, Room};
use crate::tools::shared::arguments::{Target, Wait, refuse};
use crate::tools::shared::transfer;
use crate::tools::{Call, Effect, Tool};

const ENTRIES: usize = 200;
const BYTES: usize = 9000;
const IN_THE_WAY: &str =
    "Give another `local_path`, or overwrite=true to replace files that differ.";

/// List or read the runtime's files, or download a file or folder. It never writes to the runtime.
/// To download the same folder repeatedly, prefer colab_workspace_sync.
#[derive(Deserialize, JsonSchema)]
pub struct Files {
    /// What to do; read returns part of a text file.
    action: Action,
    /// A file or folder on the runtime, inside /content.
    #[schemars(extend("default" = "/content"))]
    path: String,
    #[serde(flatten)]
    target: Target,
    /// For list, how many entries to skip; for read, the byte offset.
    #[serde(default)]
    offset: u64,
    /// Entries to list or bytes to read. Default: what fits in 10 KB.
    #[schemars(range(min = 1, max = 1_000_000))]
    limit: Option<usize>,
    /// Where to save a download. Default: under the same name in COLAB_MCP_SAVE_DIR
    /// (./colab_results).
    #[schemars(length(min = 1))]
    local_path: Option<String>,
    /// Let a download replace local files that differ.
    #[serde(default)]
    overwrite: bool,
    #[serde(flatten)]
    wait: Wait,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Read,
    Download,
}

/// A folder's entries, part of a file, or a download.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
pub enum FilesResult {
    Listing {
        #[serde(flatten)]
        folder: Folder,
        entries: Vec<Entry>,
        next_offset: Option<u64>,
    },
    Text {
        #[serde(flatten)]
        position: Position,
        data: String,
        next_offset: u64,
        eof: bool,
    },
    Binary {
        #[serde(flatten)]
        position: Position,
        binary: bool,
        next: &'static str,
    },
    Download {
        #[serde(flatten)]
        transfer: transfer::TransferResult,
        local_path: PathBuf,
    },
}

/// A folder, and how many entries it has in all.
#[derive(Serialize)]
pub struct Folder {
    path: String,
    count: u64,
}

/// One entry of a folder.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Entry {
    name: String,
    r#type: String,
    size: Option<u64>,
    modified: Option<Timestamp>,
}

/// A file's path and size, and the byte offset from which it was read.
#[derive(Serialize)]
pub struct Position {
    path: String,
    size: u64,
    offset: u64,
}

impl Tool for Files {
    const NAME: &str = "colab_files";
    const EFFECT: Effect = Effect::Destroys;
    type Output = FilesResult;

    async fn call(self, call: &Call) -> Result<Reply<FilesResult>> {
        let (downloads, why) = (matches!(self.action, Action::Download), "needs action=download");
        refuse("local_path", !downloads && self.local_path.is_some(), why)?;
        refuse("overwrite", !downloads && self.overwrite, why)?;
        let why = "is for list and read; a download is always whole";
        refuse("offset", downloads && self.offset > 0, why)?;
        refuse("limit", downloads && self.limit.is_some(), why)?;
        let session = call.ready(self.target.name())?;
        let path = remote_path(session.root(), &self.path)?;
        let timeout = self.wait.timeout;
        match self.action {
            Action::List => call.bounded_by(timeout, self.list(call, &session, &path)).await,
            Action::Read => call.bounded_by(timeout, self.read(call, &session, &path)).await,
            Action::Download => self.download(call, &session, &path).await,
        }
    }
}

impl Files {
    async fn list(&self, call: &Call, session: &Session, path: &str) -> Result<Reply<FilesResult>> {
        let limit = self.limit.unwrap_or(ENTRIES).min(10_000);
        let listing = call.transfers.list_folder(session, path, self.offset, limit).await?;
        let count = listing.count;
        let folder = Folder { path: path.to_owned(), count };
        let room = Room::beside(&folder, self.limit.map(|_| usize::MAX));
        let entries = room.first_that_fit(listing.entries.into_iter().map(|entry| Entry {
            name: entry.name,
            r#type: entry.r#type,
            size: entry.size,
            modified: entry.modified.map(time::from_millis),
        }));
        let next = self.offset + entries.len() as u64;
        let next_offset = (next < count).then_some(next);
        Ok(Reply::within(FilesResult::Listing { folder, entries, next_offset }, room))
    }

    async fn read(&self, call: &Call, session: &Session, path: &str) -> Result<Reply<FilesResult>> {
        let limit = self.limit.unwrap_or(BYTES);
        let (size, content) = call.transfers.read_part(session, path, self.offset, limit).await?;
        let mut bytes = &content[..];
        let position = Position { path: path.to_owned(), size, offset: self.offset };
        if bytes.contains(&0) {
            let next = "It is not text; fetch it with action=download.";
            return Ok(Reply::new(FilesResult::Binary { position, binary: true, next }));
        }
        let room = Room::beside(&position, self.limit);
        bytes = &bytes[..bytes.len().min(limit)];
        while room.is_default() && !room.holds(&String::from_utf8_lossy(bytes)) {
            bytes = &bytes[..bytes.len() * 7 / 8];
        }
        if self.offset + (bytes.len() as u64) < size {
            bytes = to_boundary(bytes, self.limit.is_none());
        }
        let next_offset = self.offset + bytes.len() as u64;
        let data = String::from_utf8_lossy(bytes).into_owned();
        let text = FilesResult::Text { position, data, next_offset, eof: next_offset >= size };
        Ok(Reply::within(text, room))
    }

    async fn download(
        &self,
        call: &Call,
        session: &Session,
        path: &str,
    ) -> Result<Reply<FilesResult>> {
        let name = path.rsplit('/').next().unwrap_or_default();
        if self.local_path.is_none() && !sync::fits_here(name) {
            let message = format!("no file on this machine can be named `{name}`");
            return Err(Error::invalid(message).with_hint("Give it another name in `local_path`."));
        }
        let default = || call.settings.save_dir.join(name).to_string_lossy().into_owned();
        let local = self.local_path.clone().unwrap_or_else(default);
        let whole = transfer::request(call, session, (Direction::Pull, Mode::Copy), &local, path)?;
        let filter = Filter { no_git: true, ..Filter::default() };
        let request = Request { filter, overwrite: self.overwrite, ..whole };
        let outcome =
            transfer::carry_out(call, session, &request, Route::Kernel, None, &self.wait).await;
        let transfer = outcome.map_err(|error| match error.code() {
            Code::SyncConflict => error.with_hint(IN_THE_WAY),
            _ => error,
        })?;
        Ok(Reply::new(FilesResult::Download { transfer, local_path: request.local }))
    }
}

/// Cuts a page at a character boundary, or preferably at a line's end, because a secret that is cut
/// in half would not be masked.
fn to_boundary(bytes: &[u8], by_line: bool) -> &[u8] {
    let line = bytes.iter().rposition(|byte| *byte == b'\n').map(|at| at + 1);
    let line = line.filter(|end| by_line && *end > bytes.len() / 2);
    let torn = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let character = Some(bytes.len() - torn).filter(|end| *end > 0);
    &bytes[..line.or(character).unwrap_or(bytes.len())]
}
