//! An allocation's key: 32 hex digits, which makes it safe in a path or a URL.

use base::{Error, Result};
use uuid::Uuid;

pub fn parse(key: &str) -> Result<Uuid> {
    Uuid::try_parse(key).map_err(|_| Error::internal(format!("`{key}` is not an allocation key")))
}

/// The key in its canonical form, for use in a name.
pub fn plain(key: &str) -> Result<String> {
    Ok(parse(key)?.simple().to_string())
}
