//! Reads and changes a notebook on this machine.

mod lock;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base::{Code, Error, Result, Settings, files};
use lock::Lock;
use notebook::{Document, KnownCell, Original, ParseError};
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;

/// How many times a change or a read is tried while another program writes the notebook.
const ATTEMPTS: usize = 10;
/// How long an unparsable file must stay unchanged to count as damaged, and not just half saved.
const REREAD_AFTER: Duration = Duration::from_millis(50);
/// The folder in the state directory that has a subfolder for each notebook.
const FOLDER: &str = "notebooks";
const PICTURES: &str = "pictures";

/// The index of the cell with this id, or else at this index, or `cell_not_found`.
pub fn find_cell(document: &Document, id: Option<&str>, index: Option<i64>) -> Result<usize> {
    let found = id.and_then(|id| document.position(id)).or_else(|| document.index(index?));
    found.ok_or_else(|| {
        let problem = match (index, document.cells().len()) {
            (Some(index), count) => {
                format!("there is no cell {index} among the notebook's {count}")
            }
            (None, _) => format!("no cell has the id `{}`", id.unwrap_or_default()),
        };
        Error::new(Code::CellNotFound, problem)
    })
}

/// Reads and changes notebook files, and remembers the ids of cells that have none in their file.
pub struct NotebookFiles {
    settings: Arc<Settings>,
}

impl NotebookFiles {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings }
    }

    /// The absolute path, if `LOCAL_ROOTS` allows it and it ends in `.ipynb`.
    pub fn path(&self, given: &str) -> Result<PathBuf> {
        let path = Path::new(given);
        let is_notebook = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("ipynb"));
        if !is_notebook || given.contains('\0') {
            return Err(Error::invalid(format!("{given:?} is not the path of an .ipynb file")));
        }
        self.settings.roots().check(path)
    }

    /// Reads a notebook. This blocks the thread, and never writes to the notebook.
    pub fn read(&self, path: &Path) -> Result<Document> {
        let (mut document, original) = load(path)?.ok_or_else(|| not_found(path))?;
        let known = self.recall(path, &mut document);
        if document.known_cells() != known {
            // Store the cells' ids only if no change is under way and the notebook is still as we
            // read it.
            let lock = Lock::attempt(&self.lock_path(path), None);
            if matches!(lock, Ok(Some(_)))
                && std::fs::read(path).is_ok_and(|now| now == *original.bytes())
            {
                self.remember(path, &document, &known);
            }
        }
        Ok(document)
    }

    /// Changes the notebook under a lock that all our processes share. If another program writes it
    /// meanwhile, `change` is applied again to that version. A missing file starts as the document
    /// `absent`, or fails with `path_not_found` if that is `None`.
    ///
    /// Nothing is written if `change` fails or alters nothing. Cancel-safe: a dropped
    /// future has written nothing.
    pub async fn change<T>(
        &self,
        path: &Path,
        absent: Option<&Document>,
        mut change: impl FnMut(&mut Document) -> Result<T>,
    ) -> Result<T> {
        for _ in 0..ATTEMPTS {
            let _lock = Lock::wait(&self.lock_path(path), path).await?;
            if let Some(outcome) = block_in_place(|| self.change_once(path, absent, &mut change))? {
                return Ok(outcome);
            }
        }
        let message = format!("{} changed each time that it was to be saved", path.display());
        Err(Error::new(Code::NotebookChanged, message))
    }

    /// Creates the file or replaces it, whatever it holds.
    pub async fn write(&self, path: &Path, document: &Document) -> Result<()> {
        let _lock = Lock::wait(&self.lock_path(path), path).await?;
        block_in_place(|| {
            files::write_whole(path, &encode(path, document)?)?;
            self.remember(path, document, &self.known(path));
            Ok(())
        })
    }

    /// Creates the file, or fails with `destination_exists`.
    pub fn create(&self, path: &Path, document: &Document) -> Result<()> {
        if !path.exists() && files::write_unless_changed(path, &encode(path, document)?, None)? {
            return Ok(());
        }
        Err(Error::new(Code::DestinationExists, format!("{} exists", path.display()))
            .with_hint("Use another path, or change this notebook with colab_notebook_edit."))
    }

    /// Where the pictures in a notebook's outputs are saved as files.
    pub fn pictures(&self, path: &Path) -> PathBuf {
        self.notebook_folder(path).join(PICTURES)
    }

    /// Deletes the saved pictures that are older than this. Reading their notebook saves them
    /// again.
    pub(crate) fn prune_pictures(&self, older_than: Duration) {
        let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
        let notebooks = entries(self.settings.state_dir.join(FOLDER));
        for picture in notebooks.flat_map(|notebook| entries(notebook.path().join(PICTURES))) {
            let saved = picture.metadata().and_then(|found| found.modified());
            if saved.is_ok_and(|saved| saved.elapsed().is_ok_and(|age| age > older_than)) {
                let _ = std::fs::remove_file(picture.path());
            }
        }
    }

    /// Tries the change once. `None` means that another program wrote the file first.
    fn change_once<T>(
        &self,
        path: &Path,
        absent: Option<&Document>,
        change: &mut impl FnMut(&mut Document) -> Result<T>,
    ) -> Result<Option<T>> {
        let (original, mut document, known) = match load(path)? {
            Some((mut document, original)) => {
                let known = self.recall(path, &mut document);
                (Some(original), document, known)
            }
            None => (None, absent.ok_or_else(|| not_found(path))?.clone(), self.known(path)),
        };
        let outcome = change(&mut document)?;
        let (old, new) = (original.as_ref().map(Original::bytes), encode(path, &document)?);
        if old.as_deref() != Some(&new) && !files::write_unless_changed(path, &new, old.as_deref())?
        {
            return Ok(None);
        }
        self.remember(path, &document, &known);
        Ok(Some(outcome))
    }

    /// Gives cells with no id in the file the ids that we stored for them. Returns the stored list.
    fn recall(&self, path: &Path, document: &mut Document) -> Vec<KnownCell> {
        let known = self.known(path);
        if !known.is_empty() {
            document.recall(&known);
        }
        known
    }

    fn known(&self, path: &Path) -> Vec<KnownCell> {
        let record = std::fs::read(self.record_path(path)).unwrap_or_default();
        serde_json::from_slice(&record).unwrap_or_default()
    }

    /// Stores the cells' ids. A failure is only logged, as ids can be derived from the cells'
    /// sources.
    fn remember(&self, path: &Path, document: &Document, before: &[KnownCell]) {
        let (known, record) = (document.known_cells(), self.record_path(path));
        let kept = match &known[..] {
            known if known == before => return,
            [] => files::remove(&record),
            known => files::write_private(&record, serde_json::json!(known).to_string().as_bytes()),
        };
        if let Err(error) = kept {
            tracing::warn!(%error, "cannot record a notebook's cell ids");
        }
    }

    fn record_path(&self, path: &Path) -> PathBuf {
        self.notebook_folder(path).join("cells.json")
    }

    fn notebook_folder(&self, path: &Path) -> PathBuf {
        self.settings.state_dir.join(FOLDER).join(key(path))
    }

    fn lock_path(&self, path: &Path) -> PathBuf {
        self.settings.lock_path(&format!("notebook-{}", key(path)))
    }
}

/// A hash of the notebook's path, which names its lock files and its folder in the state directory.
pub(super) fn key(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..12])
}

/// Reads the parsed notebook and its original text, or `None` if the file is missing.
fn load(path: &Path) -> Result<Option<(Document, Original)>> {
    let stamp = || path.metadata().ok().map(|found| (found.len(), found.modified().ok()));
    let mut attempts = 1..ATTEMPTS;
    loop {
        let before = stamp();
        let cause = match read(path)?.map(Document::load).transpose() {
            Ok(loaded) => return Ok(loaded),
            Err(cause) => cause,
        };
        // Jupyter and VS Code save in place, so a file that fails to parse may be complete in a
        // moment.
        std::thread::sleep(REREAD_AFTER);
        if stamp() == before || attempts.next().is_none() {
            return Err(invalid(path, &cause));
        }
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let failed = |cause: std::io::Error| match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(None),
        _ => Err(Error::io("read", path, cause)),
    };
    match path.metadata() {
        // Opening a named pipe would wait for ever.
        Ok(found) if !found.is_file() => {
            Err(Error::invalid(format!("{} is not a file", path.display())))
        }
        Ok(found) => {
            Document::check_size(found.len()).map_err(|cause| invalid(path, &cause))?;
            std::fs::read(path).map(Some).or_else(failed)
        }
        Err(cause) => failed(cause),
    }
}

/// Serialises the notebook, or fails if it is too large for us to read again.
fn encode(path: &Path, document: &Document) -> Result<Vec<u8>> {
    let bytes = document.to_bytes();
    let limit = match (bytes.len(), document.cells().len()) {
        (size, _) if size > Document::MAX_BYTES => format!("{} MiB", Document::MAX_BYTES >> 20),
        (_, cells) if cells > Document::MAX_CELLS => format!("{} cells", Document::MAX_CELLS),
        _ => return Ok(bytes),
    };
    let message = format!("{} would be over the limit of {limit}", path.display());
    Err(Error::new(Code::InvalidNotebook, message)
        .with_hint("Clear some outputs, or split the notebook; it was left as it is."))
}

fn invalid(path: &Path, cause: &ParseError) -> Error {
    Error::new(Code::InvalidNotebook, format!("{}: {cause}", path.display()))
}

fn not_found(path: &Path) -> Error {
    Error::new(Code::PathNotFound, format!("{} does not exist", path.display()))
        .with_hint("Notebook paths are on this machine; colab_create_notebook makes a new one.")
}
