//! The supervisor: it owns the client's connection, and relays it to a worker that can be rebuilt,
//! replaced or lost without the client noticing. It knows nothing of what the worker's tools do.

mod builds;
mod connector;
mod message;
mod os;
mod relay;
mod reload;
mod server;
mod sources;
mod stdio;
mod subcommand;
mod text;
mod worker;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "colab-mcp", version)]
struct Cli {
    /// Log in detail
    #[arg(long, global = true)]
    debug: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve MCP on stdin and stdout
    Serve(server::Options),
}

fn main() -> ExitCode {
    protocol::os::keep_streams_from_children();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let first = arguments.iter().find(|argument| *argument != "--debug");
    let error =
        if matches!(first.and_then(|first| first.to_str()), Some("serve" | "--version" | "-V")) {
            let Cli { debug, command: Command::Serve(options) } = Cli::parse();
            match serve(options, debug) {
                Ok(()) => return ExitCode::SUCCESS,
                Err(error) => format!("cannot serve: {error}"),
            }
        } else {
            let Err(error) = subcommand::run(&arguments);
            error
        };
    eprintln!("colab-mcp: {error}");
    ExitCode::FAILURE
}

fn serve(options: server::Options, debug: bool) -> std::io::Result<()> {
    // The supervisor holds no secrets, and never logs what it relays.
    protocol::log::init_with(debug, str::to_owned, protocol::stderr::write);
    protocol::os::heap::tune_for_supervisor();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(server::serve(options, debug));
    // This drops every task, which kills any child that is left.
    runtime.shutdown_background();
    protocol::stderr::flush();
    served
}
