//! The worker: every tool but `colab_connector`, and every subcommand but `serve`.
//!
//! Dependencies point one way: `cli` and `server`, then `tools`, then `view`
//! and `reply`, then `work`, then the crates beside this one.

mod cli;
mod reply;
mod server;
mod signal;
mod tools;
mod view;
mod work;

fn main() -> std::process::ExitCode {
    // glibc would otherwise come to keep buffers of up to 32 MiB in each thread's arena once freed.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointers, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
    cli::main()
}
