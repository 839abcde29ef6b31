//! Helpers for subcommands that call tools: flags in place of arguments, and every provider
//! enabled.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use base::{Code, Error, Result, Settings};
use providers::arguments::MachineFlags;
use serde::Serialize;
use serde_json::{Value, json};

use crate::services::Services;
use crate::tools::Call;

/// The hardware and set-up flags. They are serialised under the tools' argument names.
#[derive(clap::Args, Serialize)]
pub struct MachineArgs {
    #[arg(long, help = provider_help())]
    provider: Option<String>,
    /// The accelerator: CPU, T4, L4, G4, A100, H100, V5E1 or V6E1 [default: T4 on Colab]
    #[arg(long)]
    gpu: Option<String>,
    /// Accelerators to try in order if the provider refuses --gpu
    #[arg(long, value_delimiter = ',', value_name = "GPU,...")]
    fallback: Vec<String>,
    /// Ask for a high-RAM machine
    #[arg(long)]
    high_memory: bool,
    /// A package to install with pip; may be repeated
    #[arg(long = "package", value_name = "PACKAGE")]
    packages: Vec<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub of_providers: MachineFlags,
}

/// The help of `--provider`.
pub fn provider_help() -> String {
    let mut names = providers::names();
    let last = names.pop().unwrap_or_default();
    format!("{} or {last} [default: the first in COLAB_MCP_PROVIDERS]", names.join(", "))
}

/// Builds services with every provider enabled, as `COLAB_MCP_PROVIDERS` restricts only MCP tool
/// calls. Its first entry is still the default provider.
pub fn for_a_person(settings: &Settings) -> Arc<Services> {
    let mut settings = settings.clone();
    settings.providers.extend(providers::names().into_iter().map(str::to_owned));
    Services::new(Arc::new(settings))
}

pub fn asking(services: &Arc<Services>) -> Call {
    Call::plain(services.clone())
}

/// Removes null and empty values, so that a flag that was not given does not reach the tool. It
/// would take a null `gpu` to mean CPU.
pub fn drop_unset(arguments: &mut Value) {
    if let Value::Object(fields) = arguments {
        fields.values_mut().for_each(drop_unset);
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
}

/// Rewrites a note about skipped files to name command-line flags in place of tool arguments.
pub fn with_flags(note: &str) -> String {
    note.replace("`include_ignored`", "--include-ignored")
        .replace("`data`", "--data")
        .replace("name it in `secrets`", "pass that to a job with --secret")
}

/// Adapts a tool's error for a terminal: appends its log tail or its list of unsaved files, and
/// makes its hint name subcommands in place of tools.
pub fn for_the_command_line(error: Error) -> Error {
    let hint = [
        ("Call colab_", "Run colab_"),
        ("call colab_", "run colab_"),
        ("colab_start", "`colab-mcp start`"),
        ("colab_stop", "`colab-mcp stop`"),
        ("force=true", "--force"),
        ("keep=[globs]", "`--keep GLOB`"),
        ("keep=[\"**\"]", "`--keep '**'`"),
        ("keep=[]", "a bare `--keep`"),
    ]
    .iter()
    .fold(with_flags(error.hint()), |hint, (tool, command)| hint.replace(tool, command));
    let log_tail = error.detail("log_tail").and_then(Value::as_str).map(str::to_owned);
    match log_tail.or(error.detail("unsaved").map(super::release::folders)) {
        Some(tail) => Error::new(error.code(), format!("{}\n{tail}", error.message())),
        None => error,
    }
    .with_hint(hint)
}

pub fn print(text: &str) -> Result<ExitCode> {
    // The text may quote a label or a runtime's output, so strip terminal control codes.
    writeln!(std::io::stdout(), "{}", notebook::terminal::render(text))
        .map_err(|cause| Error::new(Code::LocalIo, format!("cannot write to stdout: {cause}")))?;
    Ok(ExitCode::SUCCESS)
}
