//! Reads the JSON files that hold a sign-in or an OAuth client, as a person may have saved them.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use base::files;
use serde_json::Value;

const LARGEST_FILE: u64 = 1 << 20;

pub fn text<'a>(json: &'a Value, field: &str) -> Result<&'a str, String> {
    let text = json[field].as_str().map(str::trim).filter(|text| !text.is_empty());
    text.ok_or_else(|| format!("it has no `{field}`"))
}

/// The JSON in a file, or `None` if there is no such file.
pub fn read_json(path: &Path) -> Result<Option<Value>, String> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes))
    {
        Ok(_) => serde_json::from_str(&decode(&bytes)).map(Some).map_err(|cause| cause.to_string()),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(cause) => Err(cause.to_string()),
    }
}

/// Decodes UTF-8 or UTF-16, as Notepad adds a byte order mark and PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> String {
    match bytes {
        [0xff, 0xfe, rest @ ..] => {
            let units = rest.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair));
            String::from_utf16_lossy(&units.collect::<Vec<_>>())
        }
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

pub fn in_home(relative: &str) -> PathBuf {
    files::absolute(&Path::new("~").join(relative))
}
