//! Process set-up for each operating system, done before the worker's main function runs.

use std::fs::File;
use std::process::ExitCode;

/// The main thread's stack size on Linux and macOS. Windows gives only an eighth of it.
const STACK_BYTES: usize = 8 << 20;

/// Prepares the process for its OS, then runs `main`. Call it before any other thread exists.
pub fn run(main: fn() -> ExitCode) -> ExitCode {
    protocol::os::heap::tune_for_worker();
    protocol::os::keep_streams_from_children();
    let _in_use = cfg!(target_os = "macos").then(lock_own_binary);
    if !cfg!(windows) {
        return main();
    }
    match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(main) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => main(),
    }
}

/// Takes a shared lock on our own executable. Where the OS does not show that a binary is running,
/// the lock tells a supervisor not to delete it as an unused build.
fn lock_own_binary() -> Option<File> {
    let binary = File::open(std::env::current_exe().ok()?).ok()?;
    binary.try_lock_shared().ok().map(|()| binary)
}
