//! The folder that results go to when nobody names one.

use std::path::{Path, PathBuf};

use base::files;

use crate::Transfers;

/// The fallback folder for results, inside the state directory.
const LAST_RESORT: &str = "results";
const DEFAULT_NAME: &str = "colab_results";

impl Transfers {
    /// Returns `wanted`, or a folder in the state directory if we may not or cannot write there.
    /// Some clients start a server in `/`, and that must not cost anyone their results.
    pub fn usable_save_dir(&self, wanted: &Path) -> PathBuf {
        let allowed = self.settings.roots().check(wanted);
        match allowed.and_then(|real| files::check_writable(&real.join("probe")).map(|()| real)) {
            Ok(real) => real,
            Err(_) => self.settings.state_dir.join(LAST_RESORT),
        }
    }

    /// Keeps the save directory out of `git status`, if `destination` is in it. An existing folder
    /// not named `colab_results` is the user's own, and is left as it is.
    pub fn hide_from_git(&self, destination: &Path) {
        let named = destination.ancestors().find(|folder| folder.ends_with(DEFAULT_NAME));
        let save_dir = Some(self.settings.save_dir.as_path());
        let new = save_dir.filter(|folder| destination.starts_with(folder) && !folder.exists());
        if let Some(folder) = named.or(new) {
            // Only tidiness is lost if this fails, and the copy that follows reports the cause.
            let _ = files::write_unless_changed(&folder.join(".gitignore"), b"*\n", None);
        }
    }
}
