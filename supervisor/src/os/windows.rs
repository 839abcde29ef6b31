//! Windows.

use std::hash::{BuildHasher, RandomState};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::process::ExitStatus;
use std::time::SystemTime;
use std::{fs, io};

use interprocess::local_socket::ListenerOptions;
use interprocess::local_socket::tokio::Listener;
use interprocess::os::windows::local_socket::ListenerOptionsExt;
use protocol::link;
use protocol::os::windows::{checked, only_this_user};
use tokio::process::Command;
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
use windows_sys::Win32::Foundation::{FILETIME, HANDLE, INVALID_HANDLE_VALUE, WAIT_OBJECT_0};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, GetCurrentProcess, GetProcessTimes, INFINITE,
    OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, WaitForSingleObject,
};

/// A named pipe that only this user may open. Creating it fails if the name is already taken.
pub struct Address {
    pub name: String,
}

impl Address {
    pub fn listen() -> io::Result<(Self, Listener)> {
        let name = format!(r"\\.\pipe\colab-mcp-{:016x}", RandomState::new().hash_one(()));
        let options = ListenerOptions::new().name(link::name(&name)?);
        let listener = options.security_descriptor(only_this_user()?).create_tokio()?;
        Ok((Self { name }, listener))
    }
}

/// Shields the child from the client's Ctrl+C, and gives it no window under a desktop client.
pub fn lead_group(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW);
}

/// Does nothing, as killing the child itself is enough: cargo's compilers are in a job object that
/// ends with it, and a worker starts only detached processes. We use no job object, since it would
/// kill the worker along with the supervisor, before it had handed over its background tasks.
pub fn kill_group(_leader: u32) {}

pub fn return_code(status: ExitStatus) -> Option<i32> {
    status.code()
}

/// When a file was last written or created. A copy keeps its source's modification time.
pub fn changed_at(file: &fs::Metadata) -> io::Result<SystemTime> {
    let modified = file.modified()?;
    Ok(file.created().map_or(modified, |created| created.max(modified)))
}

pub fn touch(path: &Path) -> io::Result<()> {
    fs::File::options().write(true).open(path)?.set_modified(SystemTime::now())
}

/// Runs `command`, then exits with its exit code. Returns only if it cannot be run.
pub fn exec(command: &mut std::process::Command) -> io::Error {
    extern "system" fn handled(_event: u32) -> i32 {
        1
    }
    // Ignore Ctrl+C: the child gets it too, and may release a runtime before the prompt returns.
    // SAFETY: the handler is a plain function that touches nothing.
    unsafe { SetConsoleCtrlHandler(Some(handled), 1) };
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

/// Resolves, with the reason, when this process should end without waiting for anything.
pub fn stop_requested() -> io::Result<impl Future<Output = &'static str>> {
    let (mut interrupt, mut terminate, mut close) = (ctrl_c()?, ctrl_break()?, ctrl_close()?);
    let (died, death) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || wait_for_parent().map(|()| died.send(())));
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => "Ctrl+C",
            _ = terminate.recv() => "Ctrl+Break",
            _ = close.recv() => "the console closed",
            Ok(()) = death => "the parent process ended",
        }
    })
}

/// Blocks until the parent process exits. Returns `None` at once if it cannot be watched.
fn wait_for_parent() -> Option<()> {
    let (parent, access) = (parent_id()?, PROCESS_SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION);
    // SAFETY: no call takes a pointer, and the new handle is owned until the wait is over.
    unsafe {
        let parent = owned(OpenProcess(access, 0, parent))?;
        // If that process is younger than this one, it has merely reused a dead parent's id.
        let is_ours = started_at(parent.as_raw_handle())? <= started_at(GetCurrentProcess())?;
        (is_ours && WaitForSingleObject(parent.as_raw_handle(), INFINITE) == WAIT_OBJECT_0)
            .then_some(())
    }
}

fn parent_id() -> Option<u32> {
    let size = size_of::<PROCESSENTRY32W>() as u32;
    let mut entry = PROCESSENTRY32W { dwSize: size, ..Default::default() };
    // SAFETY: the new handle is owned throughout, and the entry states its own size.
    unsafe {
        let all = owned(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0))?;
        checked(Process32FirstW(all.as_raw_handle(), &mut entry)).ok()?;
        while entry.th32ProcessID != std::process::id() {
            checked(Process32NextW(all.as_raw_handle(), &mut entry)).ok()?;
        }
    }
    Some(entry.th32ParentProcessID)
}

fn started_at(process: HANDLE) -> Option<(u32, u32)> {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the four pointers are to locals, and a bad handle merely fails.
    checked(unsafe { GetProcessTimes(process, &mut start, &mut end, &mut kernel, &mut user) })
        .ok()?;
    Some((start.dwHighDateTime, start.dwLowDateTime))
}

/// # Safety
/// Nothing else may own `handle`.
unsafe fn owned(handle: HANDLE) -> Option<OwnedHandle> {
    // SAFETY: the handle is valid, and the caller promises that nothing else owns it.
    (!handle.is_null() && handle != INVALID_HANDLE_VALUE)
        .then(|| unsafe { OwnedHandle::from_raw_handle(handle) })
}
