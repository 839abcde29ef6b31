//! The worker: every tool but `colab_connector`, and every subcommand but `serve`.
//!
//! Dependencies point one way: `cli` and `server`, then `tools`, then `render`, then the
//! features in `crates/`, which `services` wires together.

mod cli;
mod os;
mod render;
mod server;
mod services;
mod signal;
mod tools;

fn main() -> std::process::ExitCode {
    os::run(cli::main)
}
