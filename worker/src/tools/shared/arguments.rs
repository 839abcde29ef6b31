//! Arguments that several tools share.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base::{Code, Error, Result};
use model::{Lease, Run, Session};
use runs::{Submission, Task};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::task_id::TaskId;
use crate::tools::Call;

const MAX_ARGV_CHARACTERS: usize = 100_000;

#[derive(Deserialize, JsonSchema)]
pub struct Target {
    /// Session name; optional if only one exists.
    pub session: Option<String>,
}

impl Target {
    pub fn name(&self) -> Option<&str> {
        self.session.as_deref()
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Wait {
    /// Seconds to wait (default 50). Timing out stops no work.
    #[schemars(range(min = 0.1, max = 21600))]
    pub timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct LeaseToken {
    /// Token from colab_allocation_probe; rarely needed.
    #[schemars(length(max = 200))]
    pub lease_token: Option<String>,
}

impl LeaseToken {
    /// The caller's lease if it is valid for this session, or a new one if the caller gave none.
    pub fn on(&self, session: &Session) -> Result<Lease> {
        Lease::given_or_new(session, self.lease_token.as_deref())
    }
}

/// Names a notebook's cell by index or id. The tool list gives its type as string, so an index may
/// arrive as text.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub enum CellName {
    Index(i64),
    /// A cell id or, if no cell has that id and it is a number, an index.
    Text(String),
}

impl CellName {
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Index(_) => None,
            Self::Text(text) => Some(text),
        }
    }

    /// The cell index that this name can be read as. A negative index counts from the end.
    pub fn index(&self) -> Option<i64> {
        match self {
            Self::Index(index) => Some(*index),
            Self::Text(text) => text.trim().parse().ok(),
        }
    }
}

impl std::fmt::Display for CellName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Index(index) => index.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

impl JsonSchema for CellName {
    fn schema_name() -> Cow<'static, str> {
        "CellName".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer"]})
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct NewRun {
    /// Idempotency key: reusing it returns the earlier run.
    #[schemars(length(min = 1, max = 200))]
    pub request_id: Option<String>,
    /// A name to show in run lists.
    #[schemars(length(max = 200))]
    pub label: Option<String>,
    /// Names from COLAB_MCP_SECRETS to set as env vars, masked in output.
    #[serde(default)]
    pub secrets: Vec<String>,
}

impl NewRun {
    /// Fails if `request_id`, `label` or `secrets` was given. For tool calls that start no run.
    pub fn refuse(&self, why: &str) -> Result<()> {
        refuse("request_id", self.request_id.is_some(), why)?;
        refuse("label", self.label.as_ref().is_some_and(|label| !label.is_empty()), why)?;
        refuse("secrets", !self.secrets.is_empty(), why)
    }

    /// Rejects a variable that is set by both `environment` and `secrets`.
    pub fn refuse_secrets_in(&self, environment: &BTreeMap<String, String>) -> Result<()> {
        for name in &self.secrets {
            let why = format!("sets {name}, which `secrets` sets too");
            refuse("environment", environment.contains_key(name), &why)?;
        }
        Ok(())
    }

    pub fn submission(self, call: &Call, task: Task) -> Result<Submission> {
        Ok(Submission {
            secrets: call.settings.secrets_named(&self.secrets)?,
            request_id: self.request_id,
            label: self.label,
            ..Submission::new(task)
        })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Command {
    /// Program and arguments; no shell, unless you run bash -c.
    #[schemars(length(min = 1))]
    argv: Vec<String>,
    /// An existing working directory inside /content, the runtime's root. Default: the session's
    /// workdir, else /content.
    cwd: Option<String>,
    /// Environment variables to add. Use `secrets` for API keys.
    environment: Option<BTreeMap<String, String>>,
}

impl Command {
    pub fn submission(self, call: &Call, run: NewRun) -> Result<Submission> {
        check_argv("argv", &self.argv)?;
        let environment = self.environment.unwrap_or_default();
        check_environment(&environment)?;
        run.refuse_secrets_in(&environment)?;
        let cwd = self.cwd.as_deref().unwrap_or_default();
        base::roots::check_length(cwd.len())?;
        refuse_nul("cwd", cwd)?;
        let task = Task::Process { argv: self.argv, environment };
        Ok(Submission { cwd: self.cwd, ..run.submission(call, task)? })
    }
}

pub fn check_environment(environment: &BTreeMap<String, String>) -> Result<()> {
    for (key, value) in environment {
        let is_name = !key.is_empty()
            && !key.starts_with(|first: char| first.is_ascii_digit())
            && key.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        if !is_name {
            return Err(Error::invalid(format!(
                "`environment` key `{key}` is not a variable name"
            )));
        }
        refuse_nul(&format!("environment.{key}"), value)?;
    }
    Ok(())
}

pub fn check_argv(name: &str, argv: &[String]) -> Result<()> {
    if argv.is_empty() || argv.iter().any(String::is_empty) {
        return Err(Error::invalid(format!("`{name}` must be one or more non-empty strings")));
    }
    let size: usize = argv.iter().map(|argument| argument.chars().count()).sum();
    if size > MAX_ARGV_CHARACTERS {
        let message = format!("`{name}` has {size} characters; the limit is {MAX_ARGV_CHARACTERS}");
        return Err(Error::invalid(message));
    }
    argv.iter().try_for_each(|argument| refuse_nul(name, argument))
}

/// Refuses an argument that was given where it would have no effect. A value that equals
/// the default does not count as given, as some clients always send it.
pub fn refuse(name: &str, is_given: bool, why: &str) -> Result<()> {
    if is_given {
        return Err(Error::invalid(format!("`{name}` {why}")).with("argument", name));
    }
    Ok(())
}

pub fn refuse_nul(name: &str, text: &str) -> Result<()> {
    match text.contains('\0') {
        true => Err(Error::invalid(format!("`{name}` holds a NUL character"))),
        false => Ok(()),
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Process {
    /// The process's id, which is also its run_id.
    process_id: String,
    /// Optional session name; the id is enough.
    session: Option<String>,
}

impl Process {
    /// Finds the process by its id. This works even after its session has ended.
    pub fn find(&self, call: &Call) -> Result<Run> {
        let run = find_run(call, &self.process_id, self.session.as_deref())?;
        if run.is_process() {
            return Ok(run);
        }
        Err(Error::invalid(format!("run `{}` is not a process", run.id))
            .with_hint("Use colab_run_status, colab_run_output or colab_run_cancel."))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct NamedRun {
    /// A run_id or process_id.
    run_id: String,
    /// Optional session name; the id is enough.
    session: Option<String>,
}

impl NamedRun {
    pub fn find(&self, call: &Call) -> Result<Run> {
        find_run(call, &self.run_id, self.session.as_deref())
    }
}

pub fn find_run(call: &Call, id: &str, session: Option<&str>) -> Result<Run> {
    let run = call.runs.get(&TaskId::run_named(id))?;
    if session.is_none_or(|name| name == run.session) {
        return Ok(run);
    }
    Err(Error::new(Code::RunNotFound, format!("run `{id}` belongs to session `{}`", run.session)))
}
