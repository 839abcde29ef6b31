//! Which Google account we act as, and bill: the first one used, until a person changes it.
//!
//! Other programs write and delete the files that hold sign-ins, so the first file that exists may
//! be another account's from one day to the next.

use std::path::PathBuf;

use base::{Code, Error, Result, Settings, files};
use model::Owner;
use sha2::{Digest, Sha256};

use super::source::{self, Source};
use crate::records;

const HOW_TO_CHOOSE: &str = "A person must choose: `colab-mcp auth` signs in again, and \
    `colab-mcp auth accept` changes to the account that is signed in now.";

/// The account that was chosen under these settings, if any has been.
pub fn chosen(settings: &Settings) -> Result<Option<Owner>> {
    records::read(&path(settings, &source::selection(settings)))
        .map_err(|error| error.with_hint(HOW_TO_CHOOSE))
}

pub fn choose(settings: &Settings, owner: &Owner) -> Result<()> {
    records::write(&path(settings, &source::selection(settings)), owner)
}

/// Sets the account for the sign-in that `colab-mcp auth` saves. That sign-in is used only if no
/// setting selects another.
pub fn choose_by_default(settings: &Settings, owner: &Owner) -> Result<()> {
    records::write(&path(settings, source::DEFAULT_SELECTION), owner)
}

pub fn forget_default(settings: &Settings) -> Result<()> {
    files::remove(&path(settings, source::DEFAULT_SELECTION))
}

pub fn changed(chosen: &Owner, found: &Owner, source: &Source) -> Error {
    let (file, origin) = (source.path.display(), source.origin.describe());
    let message = format!(
        "the sign-in of {} is gone, and {file} ({origin}) is that of {}, which is not used \
         until you say so",
        chosen.label, found.label
    );
    Error::new(Code::AccountMismatch, message).with_hint(HOW_TO_CHOOSE)
}

/// The file that stores the chosen account. Each way of selecting a sign-in in the settings has its
/// own file, since a person who changes a setting means to change account.
fn path(settings: &Settings, selection: &str) -> PathBuf {
    let name = hex::encode(&Sha256::digest(selection)[..8]);
    settings.state_dir.join("google").join("accounts").join(name).with_extension("json")
}
