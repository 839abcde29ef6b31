//! Reads and changes a notebook on this machine.

use std::path::{Path, PathBuf};

use base::Result;
use notebook::Document;

use super::Work;

impl Work {
    /// The absolute path, if `LOCAL_ROOTS` allows it and it ends in `.ipynb`.
    pub fn notebook_path(&self, given: &str) -> Result<PathBuf> {
        self.settings.roots().check(Path::new(given))
    }

    pub fn read_notebook(&self, _path: &Path) -> Result<Document> {
        unimplemented!()
    }

    /// Changes the file under a lock that every process of ours shares. If another
    /// program writes it meanwhile, `change` is made again on that version. A
    /// missing file starts as `absent`, or is `path_not_found` without one.
    pub async fn change_notebook<T>(
        &self,
        _path: &Path,
        _absent: Option<&Document>,
        _change: impl FnMut(&mut Document) -> Result<T>,
    ) -> Result<T> {
        unimplemented!()
    }
}
