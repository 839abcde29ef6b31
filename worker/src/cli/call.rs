//! `colab-mcp call`: any tool from a shell.

use std::io::{IsTerminal, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use base::{Error, Result};
use scheduler::{Role, TaskRunner};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::terminal::inert;
use crate::services::Services;
use crate::signal::{Stop, StopSignal};
use crate::tools::{self, Call};

/// The most bytes read from stdin. No tool call needs more input than the largest notebook.
const LARGEST_INPUT: u64 = notebook::Document::MAX_BYTES as u64;
const TASKS_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The tool's name, with or without the `colab_` prefix
    tool: String,
    /// The tool's arguments as a JSON object, or `-` to read them from stdin
    #[arg(default_value = "{}")]
    json: String,
}

pub async fn run(args: Args, services: Arc<Services>) -> Result<ExitCode> {
    let json = match args.json.as_str() {
        "-" => read_input()?,
        _ => args.json,
    };
    let arguments = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|cause| Error::invalid(format!("the arguments are not JSON: {cause}")))?;
    let name = format!("colab_{}", args.tool.trim_start_matches("colab_"));
    let runner = TaskRunner::default();
    let run_tasks = async {
        // Delay the background tasks, as a quick call would exit before finishing one.
        tokio::time::sleep(TASKS_AFTER).await;
        runner.start(&services.scheduler, Role::Server);
        std::future::pending().await
    };
    let rendered = tokio::select! {
        rendered = interactively(&services, async |call| tools::call(&name, arguments, &call).await) => rendered,
        never = run_tasks => never,
    };
    // This process is about to exit, so a detached process must take over the work it began.
    services.scheduler.ensure_detached(Duration::ZERO);
    services.runs.finish_sending().await;

    if rendered.is_error {
        eprintln!("{}", escaped(&rendered.texts.concat()));
        return Ok(ExitCode::FAILURE);
    }
    let result = match rendered.structured {
        Some(mut list) => list["result"].take(),
        None => serde_json::from_str::<Value>(&rendered.texts.concat()).unwrap_or_default(),
    };
    // Ignore write errors: a closed pipe means only that the reader, such as `head`, has had
    // enough.
    let _ = writeln!(std::io::stdout(), "{}", escaped(&format!("{result:#}")));
    Ok(ExitCode::SUCCESS)
}

fn read_input() -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(LARGEST_INPUT + 1).read_to_end(&mut bytes);
    read.map_err(|cause| Error::invalid(format!("cannot read stdin: {cause}")))?;
    if bytes.len() as u64 > LARGEST_INPUT {
        return Err(Error::invalid(format!(
            "stdin is over the limit of {} MiB",
            LARGEST_INPUT >> 20
        )));
    }
    String::from_utf8(bytes).map_err(|cause| Error::invalid(format!("cannot read stdin: {cause}")))
}

/// Escapes DEL and the C1 controls, which JSON allows unescaped and a terminal may act on.
fn escaped(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Makes a tool's call, showing its progress on a terminal. Ctrl+C cancels the call.
pub async fn interactively<F: Future>(
    services: &Arc<Services>,
    tool: impl FnOnce(Call) -> F,
) -> F::Output {
    let (cancelled, mut stop) = (CancellationToken::new(), Stop::listen());
    let (report, mut reports) = mpsc::channel(1);
    let end_waits = CancellationToken::new();
    let call = Call::new(services.clone(), cancelled.clone(), end_waits.clone(), report);
    let mut answer = std::pin::pin!(tool(call));
    loop {
        tokio::select! {
            answer = &mut answer => return answer,
            request = stop.requested() => match request {
                StopSignal::Interrupt => cancelled.cancel(),
                StopSignal::Terminate | StopSignal::HangUp => end_waits.cancel(),
            },
            Some(line) = reports.recv() => if std::io::stderr().is_terminal() {
                eprintln!("{}", inert(&line));
            },
        }
    }
}
