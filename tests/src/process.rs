//! Looking at and signalling the processes that a test started.

use std::path::Path;
use std::time::Duration;

pub use libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};

use crate::wait::poll;

/// Inherited by all that a world or a stand-in starts; its value is their folder.
pub(crate) const OWNER: &str = "COLAB_TEST_OWNER";

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// The arguments, joined by spaces.
    pub command: String,
    is_suspended: bool,
    owner: Option<String>,
}

/// Sends a signal. A process that has already gone is not an error.
pub fn signal(pid: u32, signal: i32) {
    let pid = i32::try_from(pid).unwrap();
    assert!(pid > 1, "{pid} is not a process that a test started");
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(pid, signal) };
}

/// Tests run by `nohup` or after a shell's `&` ignore signals, and so would all that they start. A
/// handler that does nothing keeps that for the tests, and is not inherited.
pub(crate) fn let_children_hear_signals() {
    extern "C" fn nothing(_signal: i32) {}
    for signal in [SIGHUP, SIGINT, SIGTSTP] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler touches nothing.
        unsafe {
            let mut now: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut now);
            if now.sa_sigaction == libc::SIG_IGN {
                libc::signal(signal, nothing as *const () as libc::sighandler_t);
            }
        }
    }
}

/// Whether the process runs. A zombie does not.
pub fn is_alive(pid: u32) -> bool {
    all().iter().any(|process| process.pid == pid)
}

/// Whether the process has been stopped, as by Ctrl+Z.
pub fn is_suspended(pid: u32) -> bool {
    all().iter().any(|process| process.pid == pid && process.is_suspended)
}

/// The processes marked as belonging to `folder`, and their descendants.
pub(crate) fn owned_by(folder: &Path) -> Vec<Process> {
    let marked = |process: &Process| {
        process.owner.as_ref().is_some_and(|owner| Path::new(owner).starts_with(folder))
    };
    let (mut owned, mut others): (Vec<_>, Vec<_>) = all().into_iter().partition(marked);
    let mut next = 0;
    while let Some(pid) = owned.get(next).map(|process| process.pid) {
        owned.extend(others.extract_if(.., |process| process.parent == pid));
        next += 1;
    }
    owned
}

/// Kills all that belongs to `folder`, again and again in case one was forking.
pub(crate) fn end_all(folder: &Path) {
    poll(Duration::from_secs(30), || {
        let left = owned_by(folder);
        left.iter().for_each(|process| signal(process.pid, SIGKILL));
        left.is_empty().then_some(())
    });
}

#[cfg(target_os = "linux")]
fn all() -> Vec<Process> {
    use std::fs;

    let describe = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let read = |name| {
            String::from_utf8_lossy(&fs::read(entry.path().join(name)).unwrap_or_default())
                .into_owned()
        };
        let stat = read("stat");
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
        let command = read("cmdline").replace('\0', " ").trim_end().to_owned();
        let owner = owner_among(read("environ").split('\0'));
        (state != "Z").then_some(Process {
            pid,
            parent,
            command,
            is_suspended: state == "T",
            owner,
        })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
}

#[cfg(not(target_os = "linux"))]
fn all() -> Vec<Process> {
    let describe = |line: &str| {
        let mut words = line.split_whitespace();
        let (pid, parent) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let state = words.next()?;
        let command = words.clone().collect::<Vec<_>>().join(" ");
        let owner = owner_among(words);
        let is_suspended = state.starts_with('T');
        (!state.starts_with('Z')).then_some(Process { pid, parent, command, is_suspended, owner })
    };
    let mut ps = std::process::Command::new("ps");
    let listing = ps.args(["-xEww", "-o", "pid=,ppid=,stat=,command="]).output().unwrap();
    String::from_utf8_lossy(&listing.stdout).lines().filter_map(describe).collect()
}

fn owner_among<'a>(mut variables: impl Iterator<Item = &'a str>) -> Option<String> {
    variables.find_map(|entry| Some(entry.strip_prefix(OWNER)?.strip_prefix('=')?.to_owned()))
}
