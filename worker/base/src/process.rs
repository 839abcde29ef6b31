//! Children that outlive this process.

use std::process::Command;

/// Makes the command start in a session of its own, out of reach of the
/// signals that clients send to the server's process group.
pub fn detach(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    // SAFETY: setsid is async-signal-safe, and the closure touches nothing else.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || match libc::setsid() {
            -1 => Err(std::io::Error::last_os_error()),
            _ => Ok(()),
        });
    }
    #[cfg(windows)]
    {
        const NEW_PROCESS_GROUP: u32 = 0x0000_0200;
        const NO_WINDOW: u32 = 0x0800_0000;
        std::os::windows::process::CommandExt::creation_flags(
            command,
            NEW_PROCESS_GROUP | NO_WINDOW,
        );
    }
    command
}
