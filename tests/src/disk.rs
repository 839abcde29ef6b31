//! A small file system of a test's own, which can be made full.
//!
//! ```no_run
//! use colab_mcp_tests::{Disk, World};
//!
//! let world = World::colab();
//! let Some(disk) = Disk::mount(&world.state_dir(), 100 << 20) else { return };
//! let client = world.client();
//! let full = disk.fill();
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::skip;

/// A tmpfs in a mount namespace that belongs to the test's thread, so a test that is killed leaves
/// no mount behind. Only programs that this thread starts after [`Disk::isolate`] can see it.
pub struct Disk {
    folder: PathBuf,
}

/// Keeps a disk full until it is dropped, as a program that takes all freed room at once would.
pub struct Full {
    filler: PathBuf,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Disk {
    /// Gives this thread its own mounts. [`Disk::mount`] does so too. Call this earlier if a
    /// stand-in, which starts with its world, has to see a disk that is mounted later.
    ///
    /// It needs root on Linux. Without that it reports the test as skipped and returns false.
    pub fn isolate() -> bool {
        thread_local!(static ISOLATED: io::Result<()> = system::isolate());
        ISOLATED.with(|isolated| {
            if let Err(cause) = isolated {
                skip(&format!("cannot mount a small disk, which needs root on Linux: {cause}"));
            }
            isolated.is_ok()
        })
    }

    /// Mounts an empty disk of this size on a folder, which is created if need be.
    /// Returns `None` if the test has been reported as skipped.
    pub fn mount(folder: &Path, bytes: u64) -> Option<Self> {
        if !Self::isolate() {
            return None;
        }
        fs::create_dir_all(folder).unwrap();
        system::mount(folder, &format!("size={bytes},mode=0700")).expect("cannot mount a tmpfs");
        Some(Self { folder: folder.to_owned() })
    }

    /// Changes its size, which gives or takes room at once without using any memory.
    pub fn resize(&self, bytes: u64) {
        system::resize(&self.folder, &format!("size={bytes}")).expect("cannot resize a tmpfs");
    }

    /// Takes every free byte, and goes on taking whatever is freed.
    pub fn fill(&self) -> Full {
        let filler = self.folder.join("filler");
        let mut file = File::create(&filler).unwrap();
        let block = vec![0; 1 << 16];
        while file.write_all(&block).is_ok() {}
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                if file.write_all(&block).is_err() {
                    thread::sleep(Duration::from_millis(1));
                }
            }
        });
        Full { filler, stop, thread: Some(thread) }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        system::unmount(&self.folder);
    }
}

impl Drop for Full {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        let _ = fs::remove_file(&self.filler);
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::CString;
    use std::io;
    use std::path::Path;
    use std::ptr::null;

    pub fn isolate() -> io::Result<()> {
        // SAFETY: `unshare` takes no pointers.
        checked(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
        let flags = libc::MS_REC | libc::MS_PRIVATE;
        // SAFETY: the target ends in NUL, and a change of propagation reads no other pointer.
        checked(unsafe { libc::mount(null(), c"/".as_ptr(), null(), flags, null()) })
    }

    pub fn mount(folder: &Path, options: &str) -> io::Result<()> {
        let (folder, options, kind) = (name(folder), CString::new(options)?, c"tmpfs".as_ptr());
        // SAFETY: every string ends in NUL and outlives the call.
        checked(unsafe { libc::mount(kind, folder.as_ptr(), kind, 0, options.as_ptr().cast()) })
    }

    pub fn resize(folder: &Path, options: &str) -> io::Result<()> {
        let (folder, options, flags) = (name(folder), CString::new(options)?, libc::MS_REMOUNT);
        // SAFETY: both strings end in NUL and outlive the call, and a remount reads no other.
        checked(unsafe {
            libc::mount(null(), folder.as_ptr(), null(), flags, options.as_ptr().cast())
        })
    }

    pub fn unmount(folder: &Path) {
        // SAFETY: the name ends in NUL and outlives the call.
        unsafe { libc::umount2(name(folder).as_ptr(), libc::MNT_DETACH) };
    }

    fn name(folder: &Path) -> CString {
        CString::new(folder.as_os_str().as_encoded_bytes()).unwrap()
    }

    fn checked(result: i32) -> io::Result<()> {
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::path::Path;

    pub fn isolate() -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn mount(_folder: &Path, _options: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn resize(_folder: &Path, _options: &str) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn unmount(_folder: &Path) {}
}
