//! What each operating system needs before the worker begins.

use std::fs::File;
use std::process::ExitCode;

/// The main thread's stack size on Linux and macOS. Windows gives only an eighth of it.
const STACK_BYTES: usize = 8 << 20;

/// Call this first, while no other thread exists.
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

/// Takes a shared lock on our binary. On systems that do not show that a binary is running, this
/// tells a supervisor not to prune it.
fn lock_own_binary() -> Option<File> {
    let binary = File::open(std::env::current_exe().ok()?).ok()?;
    binary.try_lock_shared().ok().map(|()| binary)
}
