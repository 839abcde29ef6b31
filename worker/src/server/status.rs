//! The server's status as an MCP resource. It is read from the store, with no network.

use base::Result;
use model::Session;
use rmcp::model::{Resource, ResourceContents};
use runs::Pace;
use serde_json::{Value, json};

use crate::render;
use crate::render::{Rendered, Reply, add};
use crate::services::Services;

pub const URI: &str = "colab-mcp://server/status";
const MIME: &str = "application/json";

pub fn resource() -> Resource {
    Resource::new(URI, "status")
        .with_description("Sessions with their kernels and notebooks, live runs and burn rate.")
        .with_mime_type(MIME)
}

/// Reads the status, masked and size-limited like a tool's reply. Errors use the tools' format.
pub fn read(services: Result<&Services>) -> Result<ResourceContents, String> {
    let rendered = Rendered::from(services.and_then(status).map(Reply::new));
    match rendered.texts.concat() {
        text if rendered.is_error => Err(text),
        text => Ok(ResourceContents::text(text, URI).with_mime_type(MIME)),
    }
}

fn status(services: &Services) -> Result<Value> {
    let sessions = services.sessions.tracked()?;
    let mut runs = Vec::new();
    for run in services.runs.live()? {
        let transcript = services.runs.transcript(&run)?;
        let mut row =
            render::run::row(&services.runs.watch(run, Pace::Steady).progress(), &transcript)?;
        render::run::fit_row(&mut row, render::run::LARGEST_ROW);
        runs.push(row);
    }
    let (burn_rate, unpriced) = render::session::burn_rate(&sessions);
    let mut status = json!({
        "server": {"version": env!("CARGO_PKG_VERSION"), "providers": services.settings.providers},
        "active_sessions": sessions.len(),
        "sessions": sessions.iter().map(|it| session(services, it)).collect::<Result<Value>>()?,
        "runs": runs,
        "burn_rate": burn_rate,
    });
    let unreadable = render::unreadable::summary(&services.sessions.unreadable()?);
    add(&mut status, json!({"unreadable_records": unreadable}));
    add(&mut status, json!({"burn_rate_excludes": unpriced}));
    Ok(status)
}

fn session(services: &Services, session: &Session) -> Result<Value> {
    let runs = services.runs.notebooks_in(&session.id)?;
    let notebooks = runs.iter().filter_map(|run| {
        let notebook = run.notebook()?;
        let path = notebook.source.as_ref().unwrap_or(&notebook.path);
        Some(json!({"notebook_path": path, "kernel": notebook.kernel, "last_run_id": run.id}))
    });
    let mut view = render::session::brief(services, session)?;
    let more = json!({
        "keepalive_status": render::session::keepalive_status(session),
        "kernel_id": session.default_kernel(),
        "notebooks": notebooks.collect::<Value>(),
    });
    add(&mut view, more);
    Ok(view)
}
