//! The listings of a transfer's source and destination.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use base::{Code, Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

/// A SHA-256 hash, which is displayed and serialized as hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

/// The hash of each file in a set, by path.
pub type Digests = BTreeMap<String, Digest>;

/// The suffix that marks a digest as a symbolic link's. Finding file content whose hash ends in it
/// is infeasible.
const LINK_MARK: [u8; 16] = [0xff; 16];

impl Digest {
    pub fn of(content: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(content).into())
    }

    pub(crate) fn is_link(&self) -> bool {
        self.0.ends_with(&LINK_MARK)
    }

    /// A short id for these parts: the first 16 hex digits of their hash.
    pub(crate) fn short(parts: &[&str]) -> String {
        hex::encode(&Self::of(parts.join("\0")).0[..8])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(String::deserialize(deserializer)?, &mut bytes)
            .map_err(serde::de::Error::custom)?;
        Ok(Self(bytes))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub size: u64,
    pub digest: Digest,
    /// Whether the executable bit is set. `None` on Windows.
    pub executable: Option<bool>,
}

impl Version {
    pub(crate) const EMPTY_FOLDER: Self =
        Self { size: 0, digest: Digest([0; 32]), executable: None };

    /// The version of a symbolic link. Its digest is made from its target, so planning and the sync
    /// history can treat it like a file.
    pub(crate) fn of_link(target: &str) -> Self {
        let mut digest = Digest::of(target);
        digest.0[LINK_MARK.len()..].copy_from_slice(&LINK_MARK);
        Self { size: 0, digest, executable: None }
    }
}

/// An entry of a source: a regular file, a symbolic link or an empty folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    /// The path from the source folder, with `/` as separator. An empty folder's path ends with
    /// `/`.
    pub path: String,
    pub version: Version,
    /// The fraction that compression saved on a sample of the file. Set only for a runtime's large
    /// files.
    pub(crate) savings: f32,
    /// The modification time, in nanoseconds since 1970. It is transferred only for regular files.
    #[serde(default)]
    pub(crate) modified: i64,
    /// A link's target.
    #[serde(default)]
    pub link: Option<Box<str>>,
}

impl File {
    pub(crate) fn new(path: String, version: Version) -> Self {
        Self { path, version, savings: 0.0, modified: 0, link: None }
    }

    pub(crate) fn link(path: String, target: String) -> Self {
        let version = Version::of_link(&target);
        Self { link: Some(target.into()), ..Self::new(path, version) }
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }

    pub(crate) fn is_regular(&self) -> bool {
        self.link.is_none() && !self.is_folder()
    }
}

/// What stands at a path in the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Missing,
    /// A file, a link to a place inside the destination, or (if the path ends with `/`) an empty
    /// folder.
    File(Version),
    /// A folder, with the number of files in it at any depth. If the path ends with `/`, the files
    /// are not counted.
    Folder(usize),
    /// An ancestor of the path is a file or a link. The fields are that ancestor's depth, in path
    /// components, and its hash.
    Behind(usize, Digest),
    /// The path or an ancestor is a special file, or a link that leads outside the destination.
    Other,
    Unreadable,
}

impl Found {
    pub fn digest(&self) -> Option<Digest> {
        match self {
            Self::File(version) => Some(version.digest),
            _ => None,
        }
    }
}

/// Why a path was not transferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Symlink,
    /// The destination cannot hold links.
    LinksUnsupported,
    SpecialFile,
    /// The path is the mount point of another file system, such as Google Drive.
    Mount,
    /// The folder came with the runtime's machine image.
    ImageFolder,
    /// A link to a file or folder outside the runtime's root, or in a mount.
    LinkOutside,
    NotUtf8,
    /// The destination's file system cannot hold the name.
    UnfitName,
    CaseClash,
    LocalRoots,

    /// The source changed each time that it was read.
    Changing,
    Unreadable,
    Unwritable,
    /// The destination changed between the plan and the rename.
    DestinationChanged,

    ChangedOnBothSides,
    DiffersWithNoRecord,
    /// The two sides have different kinds of entry (file, folder or link) at the path.
    InTheWay,
}

impl Reason {
    pub fn is_conflict(self) -> bool {
        use Reason::*;
        matches!(self, DestinationChanged | ChangedOnBothSides | DiffersWithNoRecord | InTheWay)
    }

    /// Whether this reason is an error: the file should have been transferred, but could not be.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Changing | Self::Unreadable | Self::Unwritable)
    }

    /// Whether skipping a path for this reason loses no content.
    pub fn is_harmless(self) -> bool {
        use Reason::*;
        matches!(self, Symlink | LinksUnsupported | SpecialFile | Mount | ImageFolder)
    }
}

/// The paths that one filter rule skipped. A folder counts as one path, and ends with `/`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Skipped<Rule = String> {
    pub rule: Rule,
    pub count: u64,
    pub examples: Vec<String>,
    /// The total size skipped. It is measured only for ignored files and credentials in a local
    /// source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Whether `bytes` is only a lower bound, as there were too many files to measure them all.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bytes_is_lower_bound: bool,
    #[serde(skip)]
    pub kind: SkipKind,
}

/// Why a rule skips files. Each kind needs different advice to the caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipKind {
    Credential,
    Ignored,
    #[default]
    Other,
}

/// The listing of a transfer's source, from one scan.
#[derive(Default)]
pub struct Manifest {
    /// The selected files, links and empty folders, sorted by path.
    pub files: Vec<File>,
    pub skipped: Vec<Skipped>,
    pub left: Vec<(String, Reason)>,
    /// The folders that are not empty, though `files` lists no regular file in them. Each ends with
    /// `/`.
    pub occupied: HashSet<String>,
}

impl Manifest {
    pub fn total_bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.version.size))
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).is_ok()
    }

    /// Whether the source has this folder, empty or not. `folder` ends with `/`.
    pub fn has_folder(&self, folder: &str) -> bool {
        let next = self.files.partition_point(|file| file.path.as_str() < folder);
        self.files.get(next).is_some_and(|file| file.path.starts_with(folder))
            || self.occupied.contains(folder)
            || self.left.iter().any(|(path, _)| path.starts_with(folder))
    }
}

/// The folders above a path, outermost first.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

/// Like [`ancestors`], but each keeps its last `/`.
pub fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..=at])
}

/// Whether the path is relative and cannot lead out of its folder.
pub fn is_plain(path: &str) -> bool {
    let path = path.strip_suffix('/').unwrap_or(path);
    path.split('/').all(|name| !matches!(name, "" | "." | "..") && !name.contains('\0'))
}

pub fn untrustworthy(what: impl fmt::Display) -> Error {
    Error::new(Code::RuntimeReplyInvalid, format!("the runtime's answer was refused: {what}"))
}
