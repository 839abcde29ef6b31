use std::path::Path;
use std::time::Duration;

use base::{Error, Result, settings};
use model::{Accelerator, Hardware, Options, Refusal, Session, SessionSpec};
use providers::Provider;
use providers::arguments::{self, ServerArguments};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;
use sessions::StartRequest;
use transfers::remote_path;

use crate::render;
use crate::render::Reply;
use crate::render::session::SessionStatus;
use crate::tools::shared::arguments::{Wait, refuse};
use crate::tools::shared::machine::Machine;
use crate::tools::shared::successor::{AfterLoss, after_a_loss};
use crate::tools::{Call, Effect, Tool};

const IN_THE_CLEAR: &str = "This is plain HTTP: anyone on the way can read the token and the work.";

/// Start a named session on a runtime, which bills until colab_stop or the reply's `expires` time.
/// If the reply is `pending`, repeat the call to keep waiting; that never allocates twice. A name
/// used before in this project keeps its `packages`, `setup` and `workdir`.
#[derive(Deserialize, JsonSchema)]
pub struct Start {
    /// A name that no live session has.
    #[schemars(length(min = 1, max = 100))]
    session: String,
    #[serde(flatten)]
    machine: Machine,
    /// An endpoint from colab_capacity: use that runtime instead of allocating one.
    attach: Option<String>,
    /// For the local and slurm providers: the folder to use as the runtime's root, /content.
    root: Option<String>,
    #[serde(flatten)]
    server: ServerArguments,
    /// A folder to create in /content, as the default working folder for syncs, commands and cells.
    workdir: Option<String>,
    /// Names from COLAB_MCP_SECRETS to set as env vars while `packages` and `setup` run.
    #[serde(default)]
    secrets: Vec<String>,
    /// After this many idle minutes, download new files and release the runtime. 0 is never.
    /// Default 60 on Colab, else never.
    #[schemars(range(min = 0, max = 10080))]
    idle_minutes: Option<f64>,
    /// After this many hours, download new files and release the runtime even if work is running.
    /// Default 24 on Colab, else none.
    #[schemars(range(min = 0.0001, max = 8760))]
    max_hours: Option<f64>,
    #[serde(flatten)]
    wait: Wait,
}

/// A session that has started, or whose start is pending.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Started {
    #[serde(flatten)]
    pub session: render::session::Full,
    pub warning: Option<String>,
    /// The hardware choices that the provider refused before it granted this runtime.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<Vec<String>>,
    #[serde(flatten)]
    pub after_loss: Option<AfterLoss>,
    pub next: Option<&'static str>,
}

impl Tool for Start {
    const NAME: &str = "colab_start";
    const EFFECT: Effect = Effect::Adds;
    type Output = Started;

    async fn call(self, call: &Call) -> Result<Reply<Started>> {
        let timeout = call.timeout(self.wait.timeout);
        // If the caller gave a server's address but no `provider`, use the provider that takes that
        // address.
        let address = self.server.add_to(Options::default())?;
        let implied = address.providers().next();
        let (provider_name, provider) =
            call.provider(self.machine.provider.as_deref().or(implied))?;
        let request = StartRequest {
            spec: self.spec(call, provider.as_ref())?,
            recall_setup: !self.machine.has_setup() && self.attach.is_none(),
            name: self.session,
            provider: provider_name,
        };
        let id = call.bounded(call.lifecycle.begin_start(request)).await?.id;
        let step = || call.sessions.get(&id).map(|session| session.step).unwrap_or_default();
        Ok(Reply::new(match call.wait(timeout, step, call.lifecycle.started(&id)).await {
            Some(session) => started(call, &session?)?,
            None => pending(call, &call.sessions.get(&id)?)?,
        }))
    }
}

impl Start {
    fn spec(&self, call: &Call, provider: &dyn Provider) -> Result<SessionSpec> {
        if self.session.trim().is_empty() || self.session.contains(char::is_control) {
            return Err(Error::invalid("`session` must be visible text on one line"));
        }
        let mut spec = self.machine.spec(provider)?;
        spec.options = self.server.add_to(spec.options)?;
        if self.attach.is_some() {
            if !self.machine.fallback.is_empty() || self.root.is_some() {
                let message = "`attach` takes the runtime as it is: no `fallback` or `root`";
                return Err(Error::invalid(message));
            }
            let why = "does not go with `attach`, which takes the runtime as it is";
            if let Some(name) = spec.options.providers().flat_map(arguments::names_of).next() {
                refuse(&name, true, why)?;
            }
            // An attached runtime must match only hardware that the caller really chose. Ignore the
            // provider's default, and CPU, which is what a null `gpu` becomes.
            let unset = [provider.facts().default_hardware.accelerator.clone(), Accelerator::NONE];
            spec.hardware.retain(|it| it.high_memory || !unset.contains(&it.accelerator));
        }
        // The default idle limit must not release an attached runtime, which someone else opened.
        let idle_default = call.sessions.default_idle_minutes(provider);
        let idle_minutes = self.idle_minutes.or(idle_default.filter(|_| self.attach.is_none()));
        Ok(SessionSpec {
            attach: self.attach.clone(),
            root: self
                .root
                .as_deref()
                .map(|root| call.settings.roots().check(Path::new(root)))
                .transpose()?,
            workdir: self.workdir.as_deref().map(|folder| remote_path(None, folder)).transpose()?,
            secrets: self.secrets.clone(),
            idle_limit: idle_minutes.and_then(settings::idle_limit),
            max_time: self.max_hours.map(|hours| Duration::from_secs_f64(hours * 3600.0)),
            ..spec
        })
    }
}

fn pending(call: &Call, session: &Session) -> Result<Started> {
    let mut session = render::session::full(call, session)?;
    session.status = SessionStatus::Pending;
    Ok(Started {
        session,
        warning: None,
        refusals: Vec::new(),
        packages: Vec::new(),
        setup: Vec::new(),
        after_loss: None,
        next: Some("Repeat colab_start with the same arguments to wait for it."),
    })
}

fn started(call: &Call, session: &Session) -> Result<Started> {
    let spec = &session.spec;
    let asked = spec.hardware.get(session.start.refusals.len());
    let given = session.runtime().map(|runtime| &runtime.hardware);
    let differs = |(asked, given): &(&Hardware, &Hardware)| !asked.is_met_by(given);
    let other_hardware = asked.zip(given).filter(differs);
    let in_the_clear = session.runtime().filter(|runtime| {
        session.ownership.is_borrowed() && !base::http::is_confidential(&runtime.server.url)
    });
    let warning = other_hardware
        .map(|(asked, given)| format!("{asked} was asked for, but {given} was delivered."))
        .or(in_the_clear.map(|_| IN_THE_CLEAR.to_owned()));
    Ok(Started {
        session: render::session::full(call, session)?,
        warning,
        refusals: session.start.refusals.clone(),
        packages: spec.packages.clone(),
        setup: spec.setup.clone(),
        after_loss: after_a_loss(call, session)?,
        next: None,
    })
}
