//! Makes glibc's allocator return freed memory to the system. Without glibc, this does nothing.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
use libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, malloc_trim, mallopt};

/// Fixes glibc's mmap threshold. Otherwise glibc raises it to the size of the longest message
/// relayed so far, and then never returns that much memory.
pub fn tune_for_supervisor() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointer.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Stops glibc from keeping freed buffers of up to 32 MiB in each thread's arena. Call this before
/// any other thread starts, since a thread keeps the arena that it was given.
pub fn tune_for_worker() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointer.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 4 << 20);
        mallopt(M_TRIM_THRESHOLD, 8 << 20);
        // Use one arena, as `return_memory` can trim the top of only the main arena.
        mallopt(M_ARENA_MAX, 1);
    }
}

/// Gives back the free pages that glibc holds on to, as after a transfer of a large tree.
pub fn return_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes no pointer, and may be called at any time.
    unsafe {
        malloc_trim(0);
    }
}
