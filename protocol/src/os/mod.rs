//! Operating-system helpers for both supervisor and worker: private folders, canonical paths,
//! retries on files held open, standard streams that children do not inherit, and heap tuning.

pub mod heap;
#[cfg(windows)]
pub mod windows;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Windows' codes for access denied and sharing violation. Either can mean that another process has
/// the file open.
const HELD_OPEN: &[i32] = if cfg!(windows) { &[5, 32] } else { &[] };
const PAUSES: [u64; 6] = [5, 15, 30, 100, 250, 600];

/// Creates a folder and its parents, closed to other users. An existing folder is left as it is.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    #[cfg(windows)]
    windows::create_outermost_private(path)?;
    builder.recursive(true).create(path)
}

/// Stops child processes from inheriting our standard streams; call it before starting any. On
/// Windows a detached child would otherwise hold them open, and the client would never see EOF.
pub fn keep_streams_from_children() {
    #[cfg(windows)]
    windows::keep_streams_from_children();
}

/// Retries a rename or a removal for up to a second while Windows refuses it, which happens while a
/// virus scanner or an indexer has the file open.
pub fn patiently<T>(change: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    repeat_on(HELD_OPEN, change, std::thread::sleep)
}

fn repeat_on<T>(
    codes: &[i32],
    mut change: impl FnMut() -> io::Result<T>,
    mut pause: impl FnMut(Duration),
) -> io::Result<T> {
    for milliseconds in PAUSES {
        match change() {
            Err(cause) if cause.raw_os_error().is_some_and(|code| codes.contains(&code)) => {
                pause(Duration::from_millis(milliseconds));
            }
            outcome => return outcome,
        }
    }
    change()
}

/// The canonical absolute path: with no symlink, no Windows short name, and each letter in its
/// stored case. Components that do not exist yet are kept as given.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(ordinary(path.to_owned())).unwrap_or_else(|_| path.to_owned());
    let resolve = |existing: &Path| {
        let (real, rest) = (existing.canonicalize().ok()?, path.strip_prefix(existing).ok()?);
        Some(ordinary(real).components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or(path)
}

fn ordinary(path: PathBuf) -> PathBuf {
    path.to_str().filter(|_| cfg!(windows)).and_then(without_verbatim).map_or(path, PathBuf::from)
}

/// Strips the prefix from a canonical Windows path such as `\\?\C:\a`, which cargo cannot work in
/// and which does not start with `C:\`. The standard library restores the prefix for long paths.
fn without_verbatim(path: &str) -> Option<String> {
    let rest = path.strip_prefix(r"\\?\")?;
    match rest.as_bytes() {
        [drive, b':', b'\\', ..] if drive.is_ascii_alphabetic() => Some(rest.to_owned()),
        _ => Some(format!(r"\\{}", rest.strip_prefix(r"UNC\")?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_is_held_open_is_waited_for_and_not_for_ever() {
        let try_with = |failures: &[i32]| {
            let (mut failures, mut waited) = (failures.iter(), 0);
            let change =
                || failures.next().map_or(Ok(()), |it| Err(io::Error::from_raw_os_error(*it)));
            let outcome = repeat_on(&[5, 32], change, |pause| waited += pause.as_millis());
            (outcome.err().and_then(|cause| cause.raw_os_error()), waited)
        };
        assert_eq!(try_with(&[]), (None, 0));
        assert_eq!(try_with(&[32, 5]), (None, 20));
        assert_eq!(try_with(&[2, 32]), (Some(2), 0));
        assert_eq!(try_with(&[32; 100]), (Some(32), 1000));
    }

    #[test]
    fn a_drive_or_a_share_loses_its_verbatim_prefix() {
        assert_eq!(without_verbatim(r"\\?\C:\a b\é").as_deref(), Some(r"C:\a b\é"));
        assert_eq!(without_verbatim(r"\\?\UNC\host\share\a").as_deref(), Some(r"\\host\share\a"));
        // These have no other spelling, or would mean something else without it.
        for path in [r"\\?\Volume{1}\a", r"\\?\C:", r"\\.\pipe\a", r"C:\a", "/a"] {
            assert_eq!(without_verbatim(path), None, "{path}");
        }
    }

    #[test]
    fn a_path_that_is_yet_to_be_made_lies_in_its_real_parent() {
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let real = real_path(&here.join("src/../not/yet"));
        assert_eq!(real, real_path(here).join("not").join("yet"));
        assert!(!real.to_str().unwrap().starts_with(r"\\?\"));
    }
}
