//! The server's status as an MCP resource. It is read from the store, with no network.

use std::path::PathBuf;

use base::Result;
use model::{RunId, Session};
use rmcp::model::{Resource, ResourceContents};
use runs::Pace;
use serde::Serialize;
use serde_json::json;
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::{Rendered, Reply, Shortened};
use crate::services::Services;

pub const URI: &str = "colab-mcp://server/status";
const MIME: &str = "application/json";

/// The content of the status resource.
#[derive(Serialize)]
struct ServerStatus {
    server: Server,
    active_sessions: usize,
    sessions: Vec<SessionStatus>,
    runs: Vec<Shortened<render::run::Row>>,
    #[serde(flatten)]
    spending: render::session::Spending,
}

/// This server's version and enabled providers.
#[derive(Serialize)]
struct Server {
    version: &'static str,
    providers: Vec<String>,
}

/// A session, with the notebooks that have run in it.
#[skip_serializing_none]
#[derive(Serialize)]
struct SessionStatus {
    #[serde(flatten)]
    brief: render::session::Brief,
    keepalive_status: render::session::KeepAliveStatus,
    kernel_id: Option<String>,
    notebooks: Vec<Notebook>,
}

/// A notebook, and the kernel that holds its variables.
#[derive(Serialize)]
struct Notebook {
    notebook_path: PathBuf,
    kernel: String,
    last_run_id: RunId,
}

pub fn resource() -> Resource {
    Resource::new(URI, "status")
        .with_description("Sessions with their kernels and notebooks, live runs and burn rate.")
        .with_mime_type(MIME)
}

/// Reads the status, masked and size-limited like a tool's reply. Errors use the tools' format.
pub fn read(services: Result<&Services>) -> Result<ResourceContents, String> {
    let rendered = Rendered::from(services.and_then(status).map(|it| Reply::new(json!(it))));
    match rendered.texts.concat() {
        text if rendered.is_error => Err(text),
        text => Ok(ResourceContents::text(text, URI).with_mime_type(MIME)),
    }
}

fn status(services: &Services) -> Result<ServerStatus> {
    let sessions = services.sessions.tracked()?;
    let mut runs = Vec::new();
    for run in services.runs.live()? {
        let transcript = services.runs.transcript(&run)?;
        let row =
            render::run::row(&services.runs.watch(run, Pace::Steady).progress(), &transcript)?;
        runs.push(render::run::fit_row(row, render::run::LARGEST_ROW));
    }
    Ok(ServerStatus {
        server: Server {
            version: env!("CARGO_PKG_VERSION"),
            providers: services.settings.providers.clone(),
        },
        active_sessions: sessions.len(),
        sessions: sessions.iter().map(|it| session(services, it)).collect::<Result<_>>()?,
        runs,
        spending: render::session::spending(services, &sessions)?,
    })
}

fn session(services: &Services, session: &Session) -> Result<SessionStatus> {
    let runs = services.runs.notebooks_in(&session.id)?;
    let notebooks = runs.iter().filter_map(|run| {
        let notebook = run.notebook()?;
        Some(Notebook {
            notebook_path: notebook.source.as_ref().unwrap_or(&notebook.path).clone(),
            kernel: notebook.kernel.clone(),
            last_run_id: run.id.clone(),
        })
    });
    Ok(SessionStatus {
        brief: render::session::brief(services, session)?,
        keepalive_status: render::session::keepalive_status(session),
        kernel_id: session.default_kernel().cloned(),
        notebooks: notebooks.collect(),
    })
}
