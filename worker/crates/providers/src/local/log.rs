//! A file that takes a child's output, for quoting when the child fails.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

const TAIL_BYTES: u64 = 2000;

/// Sends both of the command's outputs to the end of the file.
pub fn attach(command: &mut Command, path: &Path) -> std::io::Result<()> {
    let mut options = File::options();
    options.append(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.open(path)?;
    command.stdout(file.try_clone()?).stderr(file);
    Ok(())
}

/// The end of a log, with known secrets masked.
pub fn tail(file: std::io::Result<File>) -> String {
    let read = |mut file: File| {
        let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
        file.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        // Drop a partial first line: it could begin with the end of a secret, which masking misses.
        let first_whole = bytes.iter().position(|&byte| byte == b'\n').unwrap_or(bytes.len());
        Ok(bytes.split_off(if start == 0 { 0 } else { first_whole }))
    };
    match String::from_utf8_lossy(&file.and_then(read).unwrap_or_default()).trim() {
        "" => "(no output)".to_owned(),
        text => base::secret::scrub(text),
    }
}
