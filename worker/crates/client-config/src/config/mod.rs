//! A client's configuration file of MCP servers. An edit changes one entry, and no other byte.

mod json;
mod toml;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use base::{Code, Error, Result, files};
use serde_json::{Map, Value};

use crate::Client;

const BOM: &str = "\u{feff}";
/// The size limit for a client's file. It is generous, as Claude Code keeps much else in its file.
const LARGEST_MIB: u64 = 256;
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Toml,
    Json { comments: bool },
}

type Servers = Map<String, Value>;

pub struct Config {
    pub path: PathBuf,
    pub servers: Servers,
    format: Format,
    /// The file's text as it was read, or `None` if there was no file.
    text: Option<String>,
}

impl Config {
    pub fn read(client: Client) -> Result<Self> {
        let (path, format) = (client.config()?, client.format());
        let bytes = read(&path).map_err(|cause| Error::io("read", &path, cause))?;
        let text = bytes.map(String::from_utf8).transpose().map_err(|refused| {
            let valid = &refused.as_bytes()[..refused.utf8_error().valid_up_to()];
            let valid = String::from_utf8_lossy(valid);
            broken(&path, at(&valid, valid.len(), "it is not saved as UTF-8"))
        })?;
        let servers = format.servers(split_bom(&text).1).map_err(|fault| broken(&path, fault))?;
        Ok(Self { path, servers, format, text })
    }

    /// Writes the file with this server entry set. Returns false, without writing, if the file has
    /// changed since it was read.
    pub fn put(&self, name: &str, entry: &Value) -> Result<bool> {
        let (bom, text) = split_bom(&self.text);
        let edited = self.format.put(text, name, entry).map_err(|it| broken(&self.path, it))?;
        let mut wanted = self.servers.clone();
        wanted.insert(name.to_owned(), entry.clone());
        if self.format.servers(&edited) != Ok(wanted) {
            let message =
                format!("{} is laid out in a way that cannot be kept", self.path.display());
            return Err(Error::internal(message)
                .with_hint("Add the entry by hand; `colab-mcp install json` prints it."));
        }

        let failed = |cause| Error::io("write", &self.path, cause);
        let target = follow_links(&self.path);
        // Replacing the file by a rename would bypass its read-only permission, so check that
        // first.
        if target.metadata().is_ok_and(|found| found.permissions().readonly()) {
            return Err(failed(io::Error::other("it is read-only")));
        }
        let old = self.text.as_ref().map(String::as_bytes);
        let written =
            files::write_unless_changed(&target, [bom, &edited].concat().as_bytes(), old)?;
        // Make a new file private: the client will add its own secrets to it and keep its mode.
        #[cfg(unix)]
        if written && old.is_none() {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
            fs::set_permissions(&target, private).map_err(failed)?;
        }
        Ok(written)
    }
}

impl Format {
    fn servers(self, text: &str) -> Result<Servers, String> {
        match self {
            Self::Toml => toml::servers(text),
            Self::Json { comments } => json::servers(text, comments),
        }
    }

    fn put(self, text: &str, name: &str, entry: &Value) -> Result<String, String> {
        match self {
            Self::Toml => toml::put(text, name, entry),
            Self::Json { comments } => json::put(text, comments, name, entry),
        }
    }
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match path.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a file")),
        Ok(found) if found.len() > LARGEST_MIB << 20 => {
            Err(io::Error::other(format!("it is larger than {LARGEST_MIB} MiB")))
        }
        Ok(_) => fs::read(path).map(Some),
    }
}

/// Resolves symlinks. Unlike `canonicalize`, it also follows one whose target does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), next);
    chain.take(MOST_LINKS).last().unwrap_or_default()
}

fn split_bom(text: &Option<String>) -> (&str, &str) {
    let text = text.as_deref().unwrap_or_default();
    text.strip_prefix(BOM).map_or(("", text), |rest| (BOM, rest))
}

fn line_ending(text: &str) -> &'static str {
    if text.split_inclusive('\n').next().is_some_and(|line| line.ends_with("\r\n")) {
        "\r\n"
    } else {
        "\n"
    }
}

/// Formats an error with its line and column. The line is not quoted, as it may hold an API key.
fn at(text: &str, offset: usize, fault: impl std::fmt::Display) -> String {
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before.chars().rev().take_while(|it| *it != '\n').count() + 1;
    format!("line {}, column {column}: {fault}", before.matches('\n').count() + 1)
}

fn broken(path: &Path, fault: String) -> Error {
    Error::new(Code::LocalIo, format!("cannot read {}: {fault}", path.display()))
        .with_hint("Repair the file, and run this again; it was left as it is.")
}
