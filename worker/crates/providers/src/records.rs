//! A provider's own records: private JSON files in the state directory.

use std::io::ErrorKind;
use std::path::Path;

use base::{Code, Error, Result, files};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads a JSON record. `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match std::fs::read(path) {
        Ok(json) => serde_json::from_slice(&json).map(Some).map_err(|_| damaged(path)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io("read", path, cause)),
    }
}

pub fn write(path: &Path, record: &impl Serialize) -> Result<()> {
    files::write_private(path, &serde_json::to_vec(record).map_err(Error::internal)?)
}

/// The names in a folder of records. The folder is missing until the first record is written.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = match folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        other => other.map_err(|cause| Error::io("list", folder, cause))?,
    };
    Ok(entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

/// The error for an unreadable record. It omits the parser's message, which could quote a token.
pub fn damaged(path: &Path) -> Error {
    Error::new(Code::LocalIo, format!("{} is damaged", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_absent_or_whole_or_damaged_and_never_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/record");
        assert_eq!(read::<u8>(&path), Ok(None));
        write(&path, &"hunter2").unwrap();
        assert_eq!(read(&path), Ok(Some("hunter2".to_owned())));
        let error = read::<u8>(&path).unwrap_err();
        assert_eq!(error.message(), format!("{} is damaged", path.display()));
    }
}
