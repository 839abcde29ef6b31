//! Access control lists and inherited handles.

use std::io::{self, ErrorKind};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::null_mut;

use interprocess::os::windows::security_descriptor::{AsSecurityDescriptor, SecurityDescriptor};
use widestring::U16CString;
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, LocalFree, SetHandleInformation};
use windows_sys::Win32::Security::Authorization::ConvertSidToStringSidW;
use windows_sys::Win32::Security::{
    GetTokenInformation, SECURITY_ATTRIBUTES, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::CreateDirectoryW;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

/// Converts a Windows API result to an `io::Result`: zero means failure, with the last OS error.
pub fn checked(outcome: i32) -> io::Result<()> {
    if outcome == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A security descriptor that gives only this user and the system access, inherited by contents. It
/// names the user, not the owner, as Administrators own what an elevated process creates.
pub fn only_this_user() -> io::Result<SecurityDescriptor> {
    let rules = format!("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)", this_user()?);
    SecurityDescriptor::deserialize(&U16CString::from_str_truncate(rules))
}

fn this_user() -> io::Result<String> {
    // A buffer aligned for a `TOKEN_USER`, with room for the SID after it (68 bytes at most).
    let mut user = [0_u64; 16];
    let (mut token, mut length, mut text) = (null_mut(), size_of_val(&user) as u32, null_mut());
    // SAFETY: each pointer is to a local of the stated size, and is read only once its call has
    // succeeded. The token and the text are ours to free.
    unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let _close = OwnedHandle::from_raw_handle(token);
        let user = user.as_mut_ptr().cast::<TOKEN_USER>();
        checked(GetTokenInformation(token, TokenUser, user.cast(), length, &mut length))?;
        checked(ConvertSidToStringSidW((*user).User.Sid, &mut text))?;
        let id = U16CString::from_ptr_str(text).to_string_lossy();
        LocalFree(text.cast());
        Ok(id)
    }
}

/// Creates the outermost missing folder of `path`, private to this user. Its subfolders inherit its
/// access control list.
pub(super) fn create_outermost_private(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).last();
    let Some((parent, name)) = missing.and_then(|it| it.parent().zip(it.file_name())) else {
        return Ok(());
    };
    // The canonical form has the `\\?\` prefix, which lifts the limit on a path's length.
    let folder = U16CString::from_os_str(parent.canonicalize()?.join(name))
        .map_err(|_| ErrorKind::InvalidFilename)?;
    let descriptor = only_this_user()?;
    let attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor.as_sd().cast_mut(),
        bInheritHandle: 0,
    };
    // SAFETY: the name ends in NUL, and it and the descriptor outlive the call.
    match checked(unsafe { CreateDirectoryW(folder.as_ptr(), &attributes) }) {
        Err(lost) if lost.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Makes our standard handles non-inheritable. A child that is meant to inherit one still does,
/// because `Command` passes it a duplicate.
pub(super) fn keep_streams_from_children() {
    let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
    for handle in [input.as_raw_handle(), output.as_raw_handle(), errors.as_raw_handle()] {
        // SAFETY: the call takes no pointer, and merely fails for a stream that is absent.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
}
