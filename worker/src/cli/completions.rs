//! `colab-mcp completions`: prints a shell completion script.

use std::io::Write;

use clap::Command;
use clap::builder::PossibleValuesParser;
use clap_complete::Shell;

use crate::tools;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub fn run(args: &Args, all: &Command) {
    // Filter out hidden subcommands, which clap_complete would otherwise offer too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let tools = tools::all().iter().map(|tool| tool.name.trim_start_matches("colab_"));
    let tools = PossibleValuesParser::new(tools);
    let mut command = Command::new("colab-mcp")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(shown)
        .mut_subcommand("call", |call| {
            call.mut_args(|arg| {
                if arg.get_id() == "tool" { arg.value_parser(tools.clone()) } else { arg }
            })
        });
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "colab-mcp", &mut script);
    // For bash, clap_complete escapes the hyphen in `colab-mcp` in two different ways, which breaks
    // completion after a subcommand.
    let script = String::from_utf8_lossy(&script).replace("colab__subcmd__mcp", "colab__mcp");
    let _ = std::io::stdout().write_all(script.as_bytes());
}
