use std::path::Path;

use base::{Error, Result, settings};
use providers::{Accelerator, Hardware, Provider};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use store::{Session, Wish};

use super::arguments::{Wait, check_argv};
use super::{Call, Effect, Tool};
use crate::reply::Reply;
use crate::view::{self, add};
use crate::work::{StartRequest, remote_path};

/// Start a named session on a runtime, which bills until colab_stop. If the reply is `pending`,
/// repeat the call to join it; that never allocates twice.
#[derive(Deserialize, JsonSchema)]
pub struct Start {
    /// A name that is not in use.
    #[schemars(length(min = 1, max = 100))]
    session: String,
    /// CPU, T4, L4, G4, A100, H100, V5E1 or V6E1. Default T4 on Colab, CPU elsewhere.
    #[serde(default, deserialize_with = "null_is_cpu")]
    gpu: Option<String>,
    /// Accelerators to try in order if `gpu` is refused. Nothing else is ever tried.
    #[serde(default)]
    #[schemars(length(max = 8))]
    fallback: Vec<String>,
    /// Ask for the high-memory shape.
    #[serde(default)]
    high_memory: bool,
    /// colab or local, as colab_health lists them. Default: the first listed.
    provider: Option<String>,
    /// An endpoint from colab_capacity: use that runtime instead of allocating one.
    attach: Option<String>,
    /// For local: the folder to serve as /content.
    root: Option<String>,
    /// A folder inside /content, made now: the default for sync, commands and cells.
    workdir: Option<String>,
    /// Packages for pip to install. With no `packages` or `setup`, those of this name's last session in this project are used.
    #[schemars(length(max = 500))]
    packages: Option<Vec<String>>,
    /// Commands to run after that, each an argv list. A failure releases the runtime.
    #[schemars(length(max = 50))]
    setup: Option<Vec<Vec<String>>>,
    /// Names from COLAB_MCP_SECRETS for `packages` and `setup`.
    #[serde(default)]
    secrets: Vec<String>,
    /// Release the runtime and its files after this long with no work, even with the client closed. 0 or unset: never.
    #[schemars(range(min = 0, max = 10080))]
    idle_minutes: Option<f64>,
    #[serde(flatten)]
    wait: Wait,
}

fn null_is_cpu<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.or_else(|| Some("CPU".to_owned())))
}

impl Tool for Start {
    const NAME: &str = "colab_start";
    const EFFECT: Effect = Effect::Adds;

    async fn call(self, call: &Call) -> Result<Reply> {
        let work = &call.work;
        let timeout = call.timeout(self.wait.timeout);
        let (provider_name, provider) = call.provider(self.provider.as_deref())?;
        let request = StartRequest {
            wish: self.wish(call, provider.as_ref())?,
            recall_setup: self.packages.is_none() && self.setup.is_none() && self.attach.is_none(),
            name: self.session,
            provider: provider_name,
        };
        let id = call.bounded(work.begin_start(request)).await?.id;
        let step = || work.sessions.get(&id).map(|session| session.step).unwrap_or_default();
        Ok(Reply::new(match call.wait(timeout, step, work.started(&id)).await {
            Some(session) => started(&session?),
            None => {
                let mut pending = view::session::full(&work.sessions.get(&id)?);
                pending["status"] = "pending".into();
                pending["next"] =
                    "Repeat colab_start with the same arguments to wait for it.".into();
                pending
            }
        }))
    }
}

impl Start {
    fn wish(&self, call: &Call, provider: &dyn Provider) -> Result<Wish> {
        if self.session.trim().is_empty() || self.session.contains(char::is_control) {
            return Err(Error::invalid("`session` must be visible text on one line"));
        }
        let (packages, setup) = (self.packages.clone(), self.setup.clone());
        let (packages, setup) = (packages.unwrap_or_default(), setup.unwrap_or_default());
        if !packages.is_empty() {
            check_argv("packages", &packages)?;
        }
        setup.iter().try_for_each(|argv| check_argv("setup", argv))?;
        // The general setting must not release a runtime that someone else opened.
        let idle_default = call.work.settings.idle_release.filter(|_| self.attach.is_none());
        Ok(Wish {
            hardware: self.hardware(provider)?,
            attach: self.attach.clone(),
            root: self
                .root
                .as_deref()
                .map(|root| call.work.settings.roots().check(Path::new(root)))
                .transpose()?,
            workdir: self.workdir.as_deref().map(|folder| remote_path(None, folder)).transpose()?,
            packages,
            setup,
            secrets: self.secrets.clone(),
            idle_limit: self.idle_minutes.map_or(idle_default, settings::idle_limit),
        })
    }

    fn hardware(&self, provider: &dyn Provider) -> Result<Vec<Hardware>> {
        if self.attach.is_some() {
            return match self.fallback.is_empty() && self.root.is_none() {
                true => Ok(Vec::new()),
                false => Err(Error::invalid(
                    "`attach` takes the runtime as it is: no `fallback` or `root`",
                )),
            };
        }
        let default = || Ok(provider.default_hardware().accelerator);
        let first = self.gpu.as_deref().map_or_else(default, Accelerator::requested);
        let mut wanted = Vec::new();
        for accelerator in
            std::iter::once(first).chain(self.fallback.iter().map(|it| Accelerator::requested(it)))
        {
            let hardware = Hardware { accelerator: accelerator?, high_memory: self.high_memory };
            if !wanted.contains(&hardware) {
                wanted.push(hardware);
            }
        }
        Ok(wanted)
    }
}

fn started(session: &Session) -> serde_json::Value {
    let wish = &session.wish;
    let asked = wish.hardware.get(session.refusals.len());
    let given = session.runtime.as_ref().map(|runtime| &runtime.hardware);
    let differs = |(asked, given): &(&Hardware, &Hardware)| {
        asked.accelerator != given.accelerator || (asked.high_memory && !given.high_memory)
    };
    let mut reply = view::session::full(session);
    let more = json!({
        "warning": asked.zip(given).filter(differs).map(|(asked, given)| {
            format!("{asked} was asked for, but {given} was delivered.")
        }),
        "refusals": (!session.refusals.is_empty()).then_some(&session.refusals),
        "packages": (!wish.packages.is_empty()).then_some(&wish.packages),
        "setup": (!wish.setup.is_empty()).then_some(&wish.setup),
    });
    add(&mut reply, more);
    reply
}
