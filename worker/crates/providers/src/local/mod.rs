//! The `local` provider: detached Jupyter servers on this machine's loopback.

mod allocation;
mod environment;
mod hold;
mod log;

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use base::{Code, Error, Result, Settings, files};
use model::{AllocationRequest, Hardware, Owner, Runtime};

use self::allocation::Allocation;
use self::environment::Environment;
use crate::{
    AllocateError, Capacity, Definition, Facts, Host, HostScript, Listing, Provider, Report,
    ScriptOutcome, launch, programs,
};

const NAME: &str = "local";

pub static DEFINITION: Definition = Definition {
    facts: Facts {
        name: NAME,
        default_hardware: Hardware::CPU,
        allocates: true,
        rents_runtimes: false,
        reclaims_idle: false,
        shares_disk: true,
        uses_sign_in: false,
        image_folders: &[],
    },
    open,
    arguments: None,
    settings: None,
    variables: &[
        "CUDA_VISIBLE_DEVICES",
        "LD_LIBRARY_PATH",
        "PIP_INDEX_URL",
        "UV_DEFAULT_INDEX",
        "UV_INDEX_URL",
    ],
};

fn open(settings: &Arc<Settings>) -> Arc<dyn Provider> {
    Arc::new(Local { settings: settings.clone() })
}

struct Local {
    settings: Arc<Settings>,
}

impl Local {
    /// Makes sure that a server has been started for the allocation.
    async fn launch(
        &self,
        allocation: &Allocation<'_>,
        request: &AllocationRequest,
        report: Report<'_>,
    ) -> Result<()> {
        if allocation.is_alive(&allocation.gate().await?)? {
            return Ok(());
        }
        let root = self.root(request)?;
        let python = match &self.settings.python {
            Some(python) => python.clone(),
            None => environment(&self.settings).ensure(report).await?,
        };
        report("starting a Jupyter server on this machine");
        let gate = allocation.gate().await?;
        if !allocation.is_alive(&gate)? {
            allocation.clear(&gate).await?;
            allocation.launch(&python, &root, &request.project, &gate)?;
        }
        Ok(())
    }

    fn root(&self, request: &AllocationRequest) -> Result<PathBuf> {
        match &request.root {
            Some(root) if root.is_dir() => Ok(root.clone()),
            Some(root) => {
                let message = format!("root {} is not a folder", root.display());
                Err(Error::new(Code::PathNotFound, message))
            }
            None => {
                let root =
                    home(&self.settings).join("roots").join(launch::root_name(&request.session));
                files::create_private_folder(&root).map(|()| root)
            }
        }
    }
}

#[async_trait]
impl Provider for Local {
    fn facts(&self) -> &'static Facts {
        &DEFINITION.facts
    }

    fn check(&self, request: &AllocationRequest) -> Result<()> {
        check_system(std::env::consts::FAMILY)?;
        if request.hardware == Hardware::CPU {
            return Ok(());
        }
        let message = format!("the local provider cannot allocate {}", request.hardware);
        Err(Error::new(Code::NotSupported, message).with_hint(
            "Leave gpu and high_memory out: a local runtime sees all of this machine's hardware.",
        ))
    }

    /// A fixed owner. The host name is not used, as on a laptop it changes with the network.
    async fn owner(&self) -> Result<Owner> {
        Ok(Owner { id: "local".to_owned(), label: "this machine".to_owned() })
    }

    async fn allocate(
        &self,
        key: &str,
        request: &AllocationRequest,
        report: Report<'_>,
    ) -> Result<Runtime, AllocateError> {
        self.check(request).map_err(AllocateError::Refused)?;
        let allocation =
            Allocation::for_key(&self.settings, key).map_err(AllocateError::Refused)?;
        let started = async {
            self.launch(&allocation, request, report).await?;
            allocation.ready().await
        };
        let error = match started.await {
            Ok(runtime) => return Ok(runtime),
            Err(error) => error,
        };
        Err(match self.release(&allocation.endpoint()).await {
            Ok(()) => AllocateError::Refused(error),
            Err(_) => AllocateError::Unanswered(error),
        })
    }

    async fn find(&self, key: &str, _request: &AllocationRequest) -> Result<Option<Runtime>> {
        Allocation::for_key(&self.settings, key)?.runtime().await
    }

    async fn list(&self) -> Result<Listing> {
        let mut runtimes = Vec::new();
        for allocation in Allocation::all(&self.settings)? {
            let gate = allocation.gate().await?;
            if allocation.is_alive(&gate)? {
                drop(gate);
                runtimes.extend(allocation.runtime().await?);
            } else if let Err(error) = allocation.clear(&gate).await {
                tracing::warn!(%error, "cannot clean up after a dead local server");
            }
        }
        Ok(Listing { owner: self.owner().await?, runtimes })
    }

    async fn release(&self, endpoint: &str) -> Result<()> {
        let Some(allocation) = Allocation::for_endpoint(&self.settings, endpoint) else {
            return Err(Error::invalid(format!("`{endpoint}` is not a local runtime")));
        };
        let cleared = allocation.clear(&allocation.gate().await?).await;
        // Ending the allocation's processes needs Python, whose environment may have been deleted
        // since.
        let environment = environment(&self.settings);
        let lacks_python = self.settings.python.is_none() && !environment.is_whole();
        if cleared.is_err() && lacks_python && allocation.is_alive(&allocation.gate().await?)? {
            environment.ensure(&|_| {}).await?;
            return allocation.clear(&allocation.gate().await?).await;
        }
        cleared
    }

    async fn capacity(&self) -> Result<Capacity> {
        check_system(std::env::consts::FAMILY)?;
        Ok(Capacity {
            eligible: vec![Hardware::CPU.accelerator.name().to_owned()],
            ..Capacity::default()
        })
    }

    async fn ping(&self, endpoint: &str) -> Result<()> {
        if let Some(allocation) = Allocation::for_endpoint(&self.settings, endpoint)
            && allocation.is_alive(&allocation.gate().await?)?
        {
            return Ok(());
        }
        Err(Error::new(Code::AssignmentGone, format!("{endpoint} is not running")))
    }

    async fn diagnose(&self) -> Vec<Error> {
        Vec::from_iter(match &self.settings.python {
            _ if cfg!(windows) => None,
            Some(python) => programs::require_any(
                NAME,
                &[&python.to_string_lossy()],
                "Correct COLAB_MCP_PYTHON.",
            ),
            None => programs::require_any(
                NAME,
                &["uv", "python3", "python"],
                "Install uv or Python 3.9 or later, or set COLAB_MCP_PYTHON.",
            ),
        })
    }

    fn host(&self) -> Option<&dyn Host> {
        Some(self)
    }
}

#[async_trait]
impl Host for Local {
    fn installs_for_runtimes(&self) -> bool {
        false
    }

    async fn run_script(&self, script: HostScript<'_>) -> Result<Option<ScriptOutcome>> {
        let wanted =
            script.like.and_then(|session| Some(PathBuf::from(&session.machine()?.python)));
        let python = match wanted.or_else(|| self.settings.python.clone()) {
            Some(python) => python,
            None => environment(&self.settings).ensure(&|_| {}).await?,
        };
        let mut command = std::process::Command::new(&python);
        launch::withhold_variables(&mut command, &self.settings);
        command.args(["-I", "-c", script.source]).arg(script.orders.to_string());
        command.envs(script.variables).env("COLAB_MCP_STORE", store(&self.settings));
        command.current_dir(script.cwd.map_or_else(|| home(&self.settings), PathBuf::from));
        let mut command = tokio::process::Command::from(command);
        let ended = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let ended = ended.map_err(|cause| Error::io("run", &python, cause))?;
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        Ok(Some(ScriptOutcome { succeeded: ended.status.success(), output }))
    }
}

/// Refuses systems other than Unix: our agent supervises runs with forked processes, inherited
/// locks and signals.
fn check_system(family: &str) -> Result<()> {
    if family == "unix" {
        return Ok(());
    }
    let message = format!("the local provider needs Linux or macOS, and this is {family}");
    Err(Error::new(Code::NotSupported, message).with_hint(
        "Run colab-mcp inside WSL, or start Jupyter there and use the jupyter provider.",
    ))
}

fn home(settings: &Settings) -> PathBuf {
    settings.state_dir.join("local")
}

/// Where jobs' environments and data are kept.
fn store(settings: &Settings) -> PathBuf {
    home(settings).join("store")
}

fn environment(settings: &Settings) -> Environment {
    Environment::at(home(settings).join("environment"))
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn windows_is_refused_and_pointed_to_wsl() {
        assert!(check_system("unix").is_ok());
        let refusal = check_system("windows").unwrap_err();
        assert_eq!(refusal.code(), Code::NotSupported);
        assert!(refusal.hint().contains("WSL"));
    }
}
