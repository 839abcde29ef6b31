//! One local server: its folder, its launch and its end.
//!
//! The folder is made before the server and removed after it, so listing the
//! folders finds every server, whichever process was killed at whichever step.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use base::lock::FileLock;
use base::{Code, Error, Result, Secret, Settings, files};
use model::{Access, Hardware, Runtime, Server, Traits};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::hold::Hold;
use super::log;
use crate::{key, launch, records};

const REAP: &str = include_str!("reap.py");
const ENDPOINT_PREFIX: &str = "local-";
const POLL: Duration = Duration::from_millis(10);
/// How long a server may take to start. A cold start from a network disk is slow, and a crash is
/// noticed at once regardless.
const START_LIMIT: Duration = Duration::from_secs(120);
const REAP_LIMIT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Record {
    token: Secret,
    python: PathBuf,
    root: PathBuf,
    sockets: PathBuf,
}

pub struct Allocation<'a> {
    settings: &'a Settings,
    key: String,
    folder: PathBuf,
}

/// The lock that must be held to probe, launch or clear an allocation.
pub struct Gate(#[expect(dead_code, reason = "held for its drop")] FileLock);

impl<'a> Allocation<'a> {
    pub fn for_key(settings: &'a Settings, key: &str) -> Result<Self> {
        let key = key::plain(key)?;
        Ok(Self { settings, folder: home(settings).join(&key), key })
    }

    pub fn for_endpoint(settings: &'a Settings, endpoint: &str) -> Option<Self> {
        Self::for_key(settings, endpoint.strip_prefix(ENDPOINT_PREFIX)?).ok()
    }

    /// Every allocation that has a folder, alive or not.
    pub fn all(settings: &'a Settings) -> Result<Vec<Self>> {
        let names = records::names_in(&home(settings))?.into_iter();
        Ok(names.filter_map(|name| Self::for_key(settings, &name).ok()).collect())
    }

    /// Takes this allocation's lock. Allocations share 16 permanent lock files, as deleting a lock
    /// file cannot be made safe.
    pub async fn gate(&self) -> Result<Gate> {
        let path = self.settings.lock_path(&format!("local-{}", &self.key[..1]));
        FileLock::exclusive(&path).await.map(Gate)
    }

    pub fn is_alive(&self, _gate: &Gate) -> Result<bool> {
        Hold::is_held(&self.folder.join("alive"))
    }

    /// Starts the server. This is not async, so it cannot be cancelled halfway.
    pub fn launch(&self, python: &Path, root: &Path, project: &Path, _gate: &Gate) -> Result<()> {
        let record = Record {
            token: Secret::new(base::random_id() + &base::random_id()),
            python: python.to_owned(),
            root: root.to_owned(),
            sockets: socket_folder(),
        };
        records::write(&self.record_path(), &record)?;
        files::create_private_folder(&self.private())?;
        files::create_private_folder(&record.sockets)?;
        // Write the clean-up script now, so that a release needs no free space.
        self.write_script("reap.py", REAP)?;
        let script = self.write_script("serve.py", launch::SERVE)?;
        let hold = Hold::try_take(&self.folder.join("alive"))?
            .ok_or_else(|| Error::internal("a local server was launched twice"))?;

        let mut command = self.python(python);
        command.arg(script).arg(self.folder.join("port")).current_dir(root);
        command.arg("--sockets").arg(&record.sockets).arg("--project").arg(project);
        command
            .env("COLAB_MCP_SERVER_TOKEN", record.token.expose())
            .env("COLAB_MCP_ROOT", root)
            .env("COLAB_MCP_STORE", super::store(self.settings))
            .env("COLAB_MCP_PRIVATE", self.private())
            // Keep the user's IPython start-up scripts from running, and our cells out of their
            // history.
            .env("IPYTHONDIR", self.folder.join("ipython"));
        let spawn = || {
            log::attach(command.stdin(hold.share()?), &self.log_path())?;
            // Tokio collects a dropped child when it exits, so it leaves no zombie.
            tokio::process::Command::from(command).spawn().map(drop)
        };
        spawn().map_err(|cause| {
            Error::new(Code::LaunchFailed, format!("cannot run {}: {cause}", python.display()))
        })
    }

    /// The runtime, if its server is alive. The server may still be loading; requests then wait.
    pub async fn runtime(&self) -> Result<Option<Runtime>> {
        let deadline = Instant::now() + START_LIMIT;
        while Instant::now() < deadline {
            let gate = self.gate().await?;
            if !self.is_alive(&gate)? {
                return Ok(None);
            }
            if let Ok(port) = std::fs::read_to_string(self.folder.join("port")) {
                return self.describe(&port).map(Some);
            }
            drop(gate);
            tokio::time::sleep(POLL).await;
        }
        Err(Error::new(Code::LaunchFailed, format!("{} has opened no port", self.endpoint())))
    }

    /// Waits until the server answers.
    pub async fn ready(&self) -> Result<Runtime> {
        // Open the log now, as another process that lists runtimes deletes a dead server's folder.
        let log = File::open(self.log_path());
        let answered = async {
            while let Some(runtime) = self.runtime().await? {
                if jupyter::Client::new(&runtime.server).check().await.is_ok() {
                    return Ok(Some(runtime));
                }
                tokio::time::sleep(POLL).await;
            }
            Ok::<_, Error>(None)
        };
        let what = match tokio::time::timeout(START_LIMIT, answered).await {
            Ok(Ok(Some(runtime))) => return Ok(runtime),
            Ok(Ok(None)) => "exited as it started".to_owned(),
            Ok(Err(error)) => return Err(error),
            Err(_) => format!("did not answer in {} s", START_LIMIT.as_secs()),
        };
        let message = format!("the local Jupyter server {what}; its log ends:\n{}", log::tail(log));
        Err(Error::new(Code::LaunchFailed, message))
    }

    /// Ends every process of the allocation, then deletes its files, except its root folder.
    pub async fn clear(&self, gate: &Gate) -> Result<()> {
        let record = self.record().ok();
        // A dead server that never opened its port started no processes, so it needs no clean-up.
        if self.is_alive(gate)? || self.folder.join("port").exists() {
            self.reap(record.as_ref()).await?;
        }
        if self.is_alive(gate)? {
            return Err(Error::new(Code::ReleaseFailed, format!("{} runs on", self.endpoint())));
        }
        if let Some(record) = record {
            files::remove_folder(&record.sockets)?;
        }
        files::remove_folder(&self.folder)
    }

    async fn reap(&self, record: Option<&Record>) -> Result<()> {
        let script = self.write_script("reap.py", REAP)?;
        // Also try the currently configured Python, as the server's may have been uninstalled.
        let current = self.settings.python.clone();
        let current = current.unwrap_or_else(|| super::environment(self.settings).python());
        let mut cause = String::new();
        for python in record.map(|record| &record.python).into_iter().chain([&current]) {
            let mut command = self.python(python);
            command.arg(&script).arg(self.private()).stdin(Stdio::null());
            // Do not kill the script on drop: it suspends processes first, and would leave them
            // suspended.
            let output = tokio::process::Command::from(command).output();
            cause = match tokio::time::timeout(REAP_LIMIT, output).await {
                Ok(Ok(output)) if output.status.success() => return Ok(()),
                Ok(Ok(output)) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
                Ok(Err(cause)) => format!("cannot run {}: {cause}", python.display()),
                Err(_) => format!("no end after {} s", REAP_LIMIT.as_secs()),
            };
        }
        let message = format!("cannot end the processes of {}: {cause}", self.endpoint());
        Err(Error::new(Code::ReleaseFailed, message))
    }

    fn python(&self, python: &Path) -> Command {
        let mut command = Command::new(python);
        launch::withhold_variables(&mut command, self.settings);
        base::process::detach(&mut command);
        command
    }

    fn describe(&self, port: &str) -> Result<Runtime> {
        let record = self.record()?;
        let url = format!("http://127.0.0.1:{port}/").parse();
        Ok(Runtime {
            traits: Traits { keeps_root: true, ..Default::default() },
            endpoint: self.endpoint(),
            hardware: Hardware::CPU,
            server: Server::new(
                url.map_err(|_| records::damaged(&self.folder.join("port")))?,
                Access::Token(record.token),
            ),
            token_expires_at: None,
            root: Some(record.root.to_string_lossy().into_owned()),
        })
    }

    fn record(&self) -> Result<Record> {
        let path = self.record_path();
        records::read(&path)?.ok_or_else(|| Error::io("read", &path, ErrorKind::NotFound.into()))
    }

    fn write_script(&self, name: &str, source: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        match files::write_private(&path, source.as_bytes()) {
            Err(error) if error.is_disk_full() && path.exists() => Ok(path),
            written => written.map(|()| path),
        }
    }

    pub fn endpoint(&self) -> String {
        format!("{ENDPOINT_PREFIX}{}", self.key)
    }

    fn record_path(&self) -> PathBuf {
        self.folder.join("record.json")
    }

    fn log_path(&self) -> PathBuf {
        self.folder.join("server.log")
    }

    fn private(&self) -> PathBuf {
        self.folder.join("private")
    }
}

fn home(settings: &Settings) -> PathBuf {
    super::home(settings).join("servers")
}

/// A folder for the kernels' sockets, under a random name so that nobody can create it first. A
/// socket's whole path must fit in 104 bytes, of which Jupyter's file name takes 50.
fn socket_folder() -> PathBuf {
    const LONGEST_PARENT: usize = 24;
    let mut parent = std::env::temp_dir();
    if parent.as_os_str().len() > LONGEST_PARENT || parent.is_relative() {
        parent = PathBuf::from("/tmp");
    }
    parent.join(format!("colab-mcp-{}", &base::random_id()[17..]))
}
