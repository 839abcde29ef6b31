//! Converts SQLite's errors to ours.

use std::fmt::Display;
use std::path::Path;

use base::{Code, Error};
use rusqlite::ErrorCode;

pub(crate) fn sqlite_error(path: &Path, cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => {
            Error::io("write", path, std::io::Error::new(std::io::ErrorKind::StorageFull, cause))
        }
        Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => {
            locked_error(path, "another process")
        }
        Some(ErrorCode::ReadOnly) => Error::io("write", path, std::io::Error::other(cause)),
        _ => unreadable(path, cause),
    }
}

pub(crate) fn locked_error(path: &Path, holder: &str) -> Error {
    Error::new(Code::StoreLocked, format!("{} is locked by {holder}", path.display()))
        .with("path", path)
}

pub(crate) fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::new(Code::StoreUnreadable, format!("cannot read {}: {cause}", path.display()))
        .with("path", path)
}
