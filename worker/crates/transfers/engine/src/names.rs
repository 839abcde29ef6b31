//! Names that this machine's file system cannot hold.

use std::collections::HashMap;
use std::path::Path;

use crate::manifest::{File, Reason, ancestors};

const LONGEST_NAME: usize = 255;
const DEVICES: [&str; 6] = ["con", "prn", "aux", "nul", "conin$", "conout$"];

/// Removes from `files` those whose names this machine cannot hold, and returns each with the
/// reason. If the file system ignores case, the first of several clashing names is kept.
pub fn take_unfit(
    files: &mut Vec<File>,
    windows: bool,
    ignores_case: impl FnOnce() -> bool,
) -> Vec<(String, Reason)> {
    let unfit = files.extract_if(.., |file| !file.path.split('/').all(|it| is_fit(it, windows)));
    let mut left: Vec<_> = unfit.map(|file| (file.path, Reason::UnfitName)).collect();
    let clashes = clashes(files);
    if clashes.contains(&true) && ignores_case() {
        let mut clashes = clashes.into_iter();
        let clashing = files.extract_if(.., |_| clashes.next() == Some(true));
        left.extend(clashing.map(|file| (file.path, Reason::CaseClash)));
    }
    left
}

/// Whether a file name from a runtime is also a valid single name on this machine. `..\a` is not on
/// Windows.
pub fn fits_here(name: &str) -> bool {
    is_fit(name, cfg!(windows))
}

fn is_fit(name: &str, windows: bool) -> bool {
    if !windows {
        return name.len() <= LONGEST_NAME;
    }
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_lowercase();
    let port = stem.strip_prefix("com").or(stem.strip_prefix("lpt"));
    let is_port = port.is_some_and(|n| n.chars().count() == 1 && n.chars().all(char::is_numeric));
    // Refuse Windows short names, which can alias another file: `GIT~1` is `.git`.
    let is_alias = name.len() <= 12
        && stem.rsplit_once('~').is_some_and(|(_, number)| number.parse::<u8>().is_ok());
    name.encode_utf16().count() <= LONGEST_NAME
        && !(is_port || is_alias || DEVICES.contains(&stem.as_str()) || name.ends_with(['.', ' ']))
        && !name.contains(|it: char| it < ' ' || r#"<>:"\|?*"#.contains(it))
}

fn clashes(files: &[File]) -> Vec<bool> {
    let mut spellings = HashMap::new();
    let mut clashing = Vec::new();
    for file in files {
        let mut paths = ancestors(&file.path).chain([file.path.as_str()]);
        clashing.push(paths.any(|it| *spellings.entry(it.to_lowercase()).or_insert(it) != it));
    }
    clashing
}

/// Whether the folder's file system ignores case. It is tested with a real file, since one machine
/// can have both kinds.
pub fn ignores_case(folder: &Path) -> bool {
    let existing = folder.ancestors().find(|folder| folder.is_dir()).unwrap_or(folder);
    let Ok(probe) = tempfile::Builder::new().prefix(".colab-mcp-part-").tempfile_in(existing)
    else {
        return true;
    };
    existing.join(probe.path().file_name().unwrap_or_default().to_ascii_uppercase()).exists()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{Digest, Version};

    fn unfit(paths: &[&str], windows: bool, ignores_case: bool) -> Vec<String> {
        let version = Version { size: 0, digest: Digest::of(""), executable: None };
        let file = |path: &&str| File::new((*path).to_owned(), version);
        let left = take_unfit(&mut paths.iter().map(file).collect(), windows, || ignores_case);
        left.into_iter().map(|(path, _)| path).collect()
    }

    #[test]
    fn windows_gets_no_device_drive_stream_or_backslash() {
        let bad = ["NUL", "x/com1.txt", "aux .c", "C:x", "a:b", "..\\x", "a.", "a\n", "GIT~1/x"];
        assert_eq!(unfit(&bad, true, false), bad);
        assert!(unfit(&bad, false, false).is_empty());
        assert!(unfit(&["console", "com10", "a.b", "é ü", "a~"], true, false).is_empty());
    }

    #[test]
    fn a_case_clash_counts_only_where_case_is_ignored() {
        let paths = ["A/x", "Read.me", "a/y", "read.ME", "É", "é"];
        assert_eq!(unfit(&paths, false, true), ["a/y", "read.ME", "é"]);
        assert!(unfit(&paths, false, false).is_empty());
    }
}
