//! The `slurm` provider: a Jupyter server in a Slurm job, reached from a login
//! node or through ssh.
//!
//! Job records are kept on the cluster, by the Python package beside this file, so the same code
//! runs whether colab-mcp is on a laptop or on a login node.

mod defaults;
#[cfg(test)]
mod fuzzing;
mod login;
mod options;
mod partitions;
mod settings;
mod values;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use base::{Backoff, Code, Error, Result, Secret, Settings, locked, time};
use model::{
    Accelerator, Access, AllocationRequest, Hardware, Loss, Options, Owner, Runtime, Server, Traits,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::login::{Event, Identity, Login};
use self::options::{SlurmArguments, SlurmOptions};
use self::settings::SlurmSettings;
use crate::launch::recipe::RECIPE;
use crate::openssh::tunnel::{self, Tunnel};
use crate::settings::Declaration;
use crate::{
    AllocateError, Capacity, Definition, Facts, Host, HostScript, Listing, Preemption, Provider,
    Queue, Report, ScriptOutcome, arguments, key, launch, programs, was_not_reached,
};

const NAME: &str = "slurm";

pub static DEFINITION: Definition = Definition {
    facts: Facts {
        name: NAME,
        default_hardware: Hardware { accelerator: Accelerator::ANY, high_memory: false },
        allocates: true,
        rents_runtimes: false,
        reclaims_idle: false,
        shares_disk: false,
        uses_sign_in: false,
        image_folders: &[],
    },
    open,
    arguments: Some(arguments::Declaration::of::<SlurmArguments>()),
    settings: Some(Declaration { topics: settings::TOPICS, parse: settings::parse }),
    variables: &["SLURM_CONF", "SSH_AUTH_SOCK", "KRB5CCNAME"],
};

/// The pauses before reconnecting to the login node, if contact is lost while waiting for a job.
const PAUSES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

fn open(settings: &Arc<Settings>) -> Arc<dyn Provider> {
    let (login, settings) = (Login::new(settings), settings.clone());
    Arc::new(Slurm { settings, login, losses: Mutex::default() })
}

struct Slurm {
    settings: Arc<Settings>,
    login: Login,
    /// Why each lost runtime ended, by allocation key, as the cluster reported when
    /// runtimes were listed.
    losses: Mutex<HashMap<String, Loss>>,
}

/// A Slurm job whose Jupyter server is listening.
#[derive(Deserialize)]
struct Served {
    key: String,
    job_id: String,
    address: String,
    port: u16,
    token: Secret,
    accelerator: String,
    nodes: String,
    seconds_left: Option<f64>,
    root: String,
    options: Value,
    log: String,
}

#[derive(Deserialize)]
struct Found {
    queued: bool,
    runtime: Option<Served>,
}

impl Slurm {
    fn own_settings(&self) -> &SlurmSettings {
        self.settings.section()
    }

    fn submission(&self, key: &str, request: &AllocationRequest) -> Result<Value> {
        self.check(request)?;
        let options = SlurmOptions::for_request(request, &self.settings)?;
        let is_here = self.own_settings().host.is_none();
        Ok(json!({
            "key": key::plain(key)?,
            "flags": options.flags(),
            "seconds": options.seconds(),
            "options": options,
            "ready_seconds": self.own_settings().ready_seconds,
            "root": request.root.as_ref().map(|root| root.to_string_lossy()),
            "root_name": launch::root_name(&request.session),
            "project": is_here.then(|| request.project.to_string_lossy()),
            "python": self.settings.python.as_ref().map(|python| python.to_string_lossy()),
            "recipe": RECIPE,
        }))
    }

    /// Submits the job and waits for its server. Once the job is queued, lost connections are
    /// retried until it starts or ends.
    async fn submit_and_wait(
        &self,
        submission: &Value,
        request: &AllocationRequest,
        report: Report<'_>,
    ) -> Result<Served, AllocateError> {
        let (mut has_begun, mut is_queued, mut failures) = (false, false, 0);
        loop {
            let on_event = |event| match event {
                Event::Begun => (has_begun, failures) = (true, 0),
                Event::Step(step) => report(&step),
                Event::Listening(_) => {}
                Event::Queued if is_queued => {}
                Event::Queued => {
                    is_queued = true;
                    if let Err(error) = SlurmOptions::remember(request, &self.settings) {
                        tracing::warn!(%error, "cannot remember the project's options");
                    }
                }
            };
            let error = match self.login.call("allocate", submission.clone(), on_event).await {
                Ok(served) => return Ok(served),
                Err(error) => error,
            };
            if !has_begun || !was_not_reached(&error) {
                return Err(AllocateError::Refused(error));
            }
            if !is_queued {
                return Err(AllocateError::Unanswered(error));
            }
            report(&format!("the job's state is unknown: {}", error.message()));
            tokio::time::sleep(PAUSES.pause(failures)).await;
            failures += 1;
        }
    }

    async fn runtime(&self, served: Served) -> Result<Runtime> {
        let left = served.seconds_left.and_then(|left| Duration::try_from_secs_f64(left).ok());
        let ends_at = left.map(time::from_now);
        let mut address = match served.address.contains(':') {
            true => format!("[{}]:{}", served.address, served.port),
            false => format!("{}:{}", served.address, served.port),
        };
        let mut port_lock = None;
        if let Some(ssh) = self.login.ssh().await? {
            let folder = self.tunnel_folder(&served.key)?;
            let tunnel = Tunnel { folder, ssh: ssh.clone(), target: address, ends_at };
            let port = tunnel.open().await?;
            (address, port_lock) = (format!("127.0.0.1:{port}"), tunnel.proof(port));
        }
        let url = format!("http://{address}/").parse().map_err(|_| {
            Error::new(Code::ProviderReplyInvalid, format!("a node's address is `{address}`"))
        })?;
        let mut job =
            json!({"job_id": served.job_id, "node_list": served.nodes, "log": served.log});
        for (name, value) in served.options.as_object().into_iter().flatten() {
            if *value != json!("") && *value != json!([]) {
                job[name] = value.clone();
            }
        }
        let accelerator = Accelerator::reported(&served.accelerator);
        Ok(Runtime {
            // Include the key, since Slurm reuses job ids.
            endpoint: format!("slurm-{}-{}", served.job_id, served.key),
            hardware: Hardware { accelerator, high_memory: false },
            server: Server {
                direct: true,
                port_lock,
                ..Server::new(url, Access::Token(served.token))
            },
            token_expires_at: None,
            root: Some(served.root),
            traits: Traits {
                ends_at,
                keeps_root: true,
                details: Map::from_iter([(NAME.to_owned(), job)]),
                ..Traits::default()
            },
        })
    }

    /// Lists the runtimes. A cached listing of the queue is used if it is no older than `age`.
    async fn runtimes(&self, age: Duration) -> Result<Vec<Runtime>> {
        #[derive(Deserialize)]
        struct Listed {
            runtimes: Vec<Served>,
            losses: HashMap<String, Loss>,
        }
        let listed: Listed = self.login.ask("list", json!({"age": age.as_secs_f64()})).await?;
        for key in listed.losses.keys() {
            tunnel::close(&self.tunnel_folder(key)?);
        }
        locked(&self.losses).extend(listed.losses);
        let mut runtimes = Vec::new();
        for served in listed.runtimes {
            runtimes.push(self.runtime(served).await?);
        }
        Ok(runtimes)
    }

    async fn look_for(&self, key: &str) -> Result<Found> {
        self.login.ask("find", json!({"key": key::plain(key)?})).await
    }

    async fn cancel(&self, key: &str) -> Result<()> {
        self.login.ask::<()>("cancel", json!({"key": key::plain(key)?})).await?;
        tunnel::close(&self.tunnel_folder(key)?);
        Ok(())
    }

    fn tunnel_folder(&self, key: &str) -> Result<PathBuf> {
        Ok(self.settings.state_dir.join("slurm/tunnels").join(key::plain(key)?))
    }
}

#[async_trait]
impl Provider for Slurm {
    fn facts(&self) -> &'static Facts {
        &DEFINITION.facts
    }

    fn check(&self, request: &AllocationRequest) -> Result<()> {
        if request.hardware.high_memory || request.hardware.accelerator.variant() == "TPU" {
            let message = format!("the slurm provider cannot allocate {}", request.hardware);
            return Err(Error::new(Code::NotSupported, message)
                .with_hint("Ask with `slurm.gres` and `slurm.mem_mb`."));
        }
        SlurmOptions::for_request(request, &self.settings).map(drop)
    }

    fn pin_options(&self, request: &AllocationRequest) -> Result<Options> {
        self.check(request)?;
        let given = request.options.get(NAME)?;
        let filled = SlurmOptions::filled(given, &request.project, &self.settings)?;
        let mut options = Options::default();
        options.set(NAME, &SlurmOptions { pinned: true, ..filled })?;
        Ok(options)
    }

    async fn owner(&self) -> Result<Owner> {
        let Identity { user, cluster, home } = self.login.identity().await?;
        // Cluster names are not unique, and a listing covers only one folder's jobs, so the owner
        // includes the host and the folder.
        let via = self.own_settings().host.as_ref().map(|host| format!("{host}:"));
        let label = format!("{user}@{cluster} ({}{home})", via.unwrap_or_default());
        Ok(Owner { id: label.clone(), label })
    }

    async fn allocate(
        &self,
        key: &str,
        request: &AllocationRequest,
        report: Report<'_>,
    ) -> Result<Runtime, AllocateError> {
        let submission = self.submission(key, request).map_err(AllocateError::Refused)?;
        self.login.check_forwarding().await.map_err(AllocateError::Refused)?;
        match self.submit_and_wait(&submission, request, report).await {
            Ok(served) => self.runtime(served).await.map_err(AllocateError::Unanswered),
            Err(AllocateError::Refused(error)) if error.code() == Code::LaunchFailed => {
                Err(match self.cancel(key).await {
                    Ok(()) => AllocateError::Refused(error),
                    Err(_) => AllocateError::Unanswered(error),
                })
            }
            Err(AllocateError::Refused(error)) => {
                Err(AllocateError::Refused(as_no_stock(error, request)))
            }
            Err(unanswered) => Err(unanswered),
        }
    }

    async fn find(&self, key: &str, _request: &AllocationRequest) -> Result<Option<Runtime>> {
        match self.look_for(key).await?.runtime {
            Some(served) => self.runtime(served).await.map(Some),
            None => Ok(None),
        }
    }

    async fn list(&self) -> Result<Listing> {
        Ok(Listing { owner: self.owner().await?, runtimes: self.runtimes(Duration::ZERO).await? })
    }

    async fn release(&self, endpoint: &str) -> Result<()> {
        self.cancel(key_of(endpoint)).await
    }

    async fn capacity(&self) -> Result<Capacity> {
        let project = std::env::current_dir().unwrap_or_default();
        let defaults = SlurmOptions::filled(SlurmOptions::default(), &project, &self.settings)?;
        let mut details = Map::from_iter([("slurm_defaults".to_owned(), json!(defaults))]);
        let listing = self.login.ask::<String>("partitions", json!({})).await;
        if let Err(error) = &listing {
            details.insert("partitions_error".to_owned(), error.message().into());
        }
        let partitions = partitions::parse(&listing.unwrap_or_default());
        details.insert("partitions".to_owned(), json!(partitions));
        Ok(Capacity { eligible: partitions::eligible(&partitions), details, ..Capacity::default() })
    }

    /// A job needs no keep-alive. The ping only notices that the job has ended, and reopens its
    /// tunnel.
    async fn ping(&self, endpoint: &str) -> Result<()> {
        let runtimes = self.runtimes(self.settings.keepalive_interval / 2).await?;
        match runtimes.iter().any(|runtime| runtime.endpoint == endpoint) {
            true => Ok(()),
            false => Err(Error::new(Code::AssignmentGone, format!("{endpoint} has ended"))),
        }
    }

    async fn diagnose(&self) -> Vec<Error> {
        Vec::from_iter(match self.own_settings().host {
            Some(_) => programs::require_any(NAME, &["ssh"], "Install OpenSSH's client."),
            None => programs::require_any(
                NAME,
                &["sbatch"],
                "Work on a login node, or set COLAB_MCP_SLURM_HOST to the ssh alias of one.",
            ),
        })
    }

    fn queue(&self) -> Option<&dyn Queue> {
        Some(self)
    }

    fn preemption(&self) -> Option<&dyn Preemption> {
        Some(self)
    }

    fn host(&self) -> Option<&dyn Host> {
        Some(self)
    }
}

#[async_trait]
impl Host for Slurm {
    fn installs_for_runtimes(&self) -> bool {
        true
    }

    async fn run_script(&self, script: HostScript<'_>) -> Result<Option<ScriptOutcome>> {
        let job = script.like.and_then(|session| session.traits().details.get(NAME).cloned());
        let asked = json!({
            "source": script.source,
            "orders": script.orders.to_string(),
            "python": script.like.and_then(|session| Some(&session.machine()?.python)),
            "modules": job.as_ref().and_then(|job| job.get("modules")),
            "cwd": script.cwd,
            "variables": script.variables,
        });
        self.login.call("script", asked, |_| {}).await
    }
}

#[async_trait]
impl Queue for Slurm {
    async fn has_request(&self, key: &str) -> Result<bool> {
        Ok(self.look_for(key).await?.queued)
    }

    async fn withdraw(&self, key: &str) -> Result<()> {
        self.cancel(key).await
    }
}

#[async_trait]
impl Preemption for Slurm {
    async fn is_revoking(&self, endpoint: &str) -> Result<bool> {
        self.login.ask("is_ending", json!({"key": key::plain(key_of(endpoint))?})).await
    }

    fn loss(&self, endpoint: &str) -> Option<Loss> {
        let loss = locked(&self.losses).get(key_of(endpoint)).cloned()?;
        Some(Loss { log_tail: loss.log_tail.as_deref().map(base::secret::scrub), ..loss })
    }
}

fn key_of(endpoint: &str) -> &str {
    endpoint.rsplit('-').next().unwrap_or_default()
}

/// Turns Slurm's refusal of a GPU model that the cluster lacks into `no_stock`, so that fallback
/// hardware is tried.
fn as_no_stock(error: Error, request: &AllocationRequest) -> Error {
    let is_named = ![Accelerator::ANY, Accelerator::NONE].contains(&request.hardware.accelerator);
    let lacks =
        ["generic resource", "node configuration"].iter().any(|it| error.message().contains(it));
    match error.code() {
        Code::SlurmRefused if is_named && lacks => {
            Error::new(Code::NoStock, error.message()).with_hint(error.hint())
        }
        _ => error,
    }
}
