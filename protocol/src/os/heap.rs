//! Makes glibc's allocator give freed memory back to the system. With any other, this does nothing.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
use libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, malloc_trim, mallopt};

/// Unless this threshold is set, glibc raises it to the longest line that was relayed so far, and
/// then keeps that much for good.
pub fn tune_for_supervisor() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// glibc would otherwise keep freed buffers of up to 32 MiB in each thread's arena. Call this
/// before any other thread starts, since a thread keeps the arena that it was given.
pub fn tune_for_worker() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 4 << 20);
        mallopt(M_TRIM_THRESHOLD, 8 << 20);
        // `return_memory` can shrink only the first arena from its end.
        mallopt(M_ARENA_MAX, 1);
    }
}

/// Gives back the free pages that glibc holds on to, as after a transfer of a large tree.
pub fn return_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and may be called at any time.
    unsafe {
        malloc_trim(0);
    }
}
