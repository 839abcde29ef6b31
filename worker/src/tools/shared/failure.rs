//! Advice for the caller about a cell that raised an exception.

use std::path::Path;

use agent_client::DEFAULT_KERNEL;
use base::Result;
use model::{Phase, Run, Session, Status};
use runs::notebooks::Unsent;
use serde::Serialize;
use serde_json::json;
use serde_with_macros::skip_serializing_none;

use crate::tools::Call;

/// Advice on a run that failed with an exception.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Advice {
    /// A likely cause that the traceback does not show, such as a local file that was never
    /// uploaded.
    hint: Option<String>,
    /// The call to make next.
    pub next: Option<String>,
}

pub fn advice(call: &Call, run: &Run) -> Result<Advice> {
    if run.state.status != Status::Failed || run.state.exception.is_none() {
        return Ok(Advice::default());
    }
    let session = call.sessions.get(run.session_id()?)?;
    let unsent = Unsent::find(run, &session, &call.settings.roots());
    let shares_disk =
        call.sessions.provider(&session.provider).is_ok_and(|it| it.facts().shares_disk);
    Ok(Advice {
        next: inspect_kernel(run, &session),
        hint: unsent.and_then(|unsent| reach_file(&unsent, &session, shares_disk)),
    })
}

/// Suggests the call that inspects a failed notebook's variables. They are in the notebook's own
/// kernel, which `colab_execute` must be told to use.
fn inspect_kernel(run: &Run, session: &Session) -> Option<String> {
    let notebook = run.notebook()?;
    let is_live = session.phase() == Phase::Ready && !session.is_gone();
    // If the run has a `cause`, its kernel has ended, and there are no variables left to inspect.
    if !is_live || run.state.cause().is_some() {
        return None;
    }
    let (name, kernel) = (json!(session.name), json!(notebook.kernel));
    let mut next =
        format!("To inspect its variables: colab_execute session={name} kernel={kernel}");
    if let Some(id) = notebook.failed_cell_id.as_ref().filter(|_| notebook.kernel != DEFAULT_KERNEL)
    {
        next +=
            &format!(". After a fix, colab_notebook_run start={} goes on from there.", json!(id));
    }
    Some(next)
}

fn reach_file(unsent: &Unsent, session: &Session, shares_disk: bool) -> Option<String> {
    let Unsent { folder, name } = unsent;
    let workdir = session.spec.workdir.as_deref().unwrap_or("/content");
    let cause = format!("`{name}` is in {} on this machine, but", folder.display());
    if let Some(root) = session.root().filter(|root| shares_disk && folder.starts_with(root)) {
        // Give no hint if runs already start in the file's folder: the code must have looked
        // elsewhere.
        if Path::new(&workdir.replacen("/content", root, 1)) == folder {
            return None;
        }
        return Some(format!("{cause} runs start in {workdir}. Change to that folder with %cd."));
    }
    let pattern = if folder.join(name).is_dir() { format!("{name}/**") } else { name.clone() };
    let (name, local, remote) = (json!(session.name), json!(folder), json!(workdir));
    Some(format!(
        "{cause} a run sends only its code, and finds only what was pushed to {workdir}. Push it: \
        colab_workspace_sync session={name} direction=push local_folder={local} \
        remote_folder={remote} include={}",
        json!([pattern])
    ))
}
