//! Programs installed on this machine.

use std::path::PathBuf;

use base::{Code, Error};

/// The program at this absolute path, or the first of this name on `PATH`. Relative folders on
/// `PATH` are passed over, as they would lead into the user's project.
pub fn find(name: &str) -> Option<PathBuf> {
    which::which_all_global(name).ok()?.find(|path| path.is_absolute())
}

/// A problem for `colab-mcp doctor`, unless one of the programs is installed.
pub fn require_any(provider: &str, programs: &[&str], remedy: &str) -> Option<Error> {
    if programs.iter().any(|name| find(name).is_some()) {
        return None;
    }
    let message = format!("the {provider} provider cannot find {}", programs.join(" or "));
    Some(Error::new(Code::NotSupported, message).with_hint(remedy))
}
