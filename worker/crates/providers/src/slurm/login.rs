//! Runs operations in our Python helper on the cluster's login node.
//!
//! The command line is a constant. The helper's code and all arguments go by standard input, so no
//! shell, local or behind ssh, ever sees them.

use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base::{Code, Error, Result, Settings};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::OnceCell;

use super::settings::SlurmSettings;
use crate::openssh::{self, Ssh};
use crate::{launch, programs};

const START: &str = "import sys,json;exec(json.loads(sys.stdin.buffer.readline()))";
const INSTALL: &str = include_str!("install.py");
const MARK: &[u8] = b"colab-mcp ";
/// The most output read from the login node, since a login profile may print without end.
const MOST_OUTPUT_BYTES: u64 = 64 << 20;
const STDERR_BYTES: usize = 2000;
const EXIT_WITHIN: Duration = Duration::from_secs(5);
/// The time limit for an operation: longer than the Slurm commands that it runs may take.
const ANSWER_WITHIN: Duration = Duration::from_secs(240);

macro_rules! sources {
    ($($path:literal),*) => {
        json!({"serve.py": launch::SERVE, $($path: include_str!($path)),*})
    };
}

/// The source files that we install on the cluster, and a hash that names this version of them.
static CODE: LazyLock<(Value, String)> = LazyLock::new(|| {
    let sources = sources![
        "batch.sh",
        "colab_mcp_cluster/__init__.py",
        "colab_mcp_cluster/caller.py",
        "colab_mcp_cluster/disk.py",
        "colab_mcp_cluster/environment.py",
        "colab_mcp_cluster/job.py",
        "colab_mcp_cluster/login.py",
        "colab_mcp_cluster/node.py",
        "colab_mcp_cluster/script.py",
        "colab_mcp_cluster/slurm.py",
        "colab_mcp_cluster/submit.py"
    ];
    let version = hex::encode(&Sha256::digest(sources.to_string())[..8]);
    (sources, version)
});

/// What an operation reports before its result.
pub enum Event {
    /// The operation has started. Before this event, nothing has been done on the cluster.
    Begun,
    Step(String),
    /// The job has been submitted to Slurm, or may have been.
    Queued,
    /// The helper is listening on this port of the login node's loopback.
    Listening(u16),
}

/// Who we are on the cluster.
#[derive(Deserialize)]
pub struct Identity {
    pub user: String,
    pub cluster: String,
    pub home: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Begun(serde::de::IgnoredAny),
    Step(String),
    Queued(serde::de::IgnoredAny),
    Listening(u16),
    Result(Value),
    Error { code: Code, message: String },
}

pub struct Login {
    settings: Arc<Settings>,
    ssh: OnceCell<Ssh>,
    identity: OnceCell<Identity>,
    forwards: OnceCell<()>,
}

impl Login {
    pub fn new(settings: &Arc<Settings>) -> Self {
        let (ssh, identity, forwards) = Default::default();
        Self { settings: settings.clone(), ssh, identity, forwards }
    }

    /// The ssh connection to the login node, or `None` if this machine is the login node.
    pub async fn ssh(&self) -> Result<Option<&Ssh>> {
        let Some(host) = &self.settings.section::<SlurmSettings>().host else { return Ok(None) };
        self.ssh.get_or_try_init(|| Ssh::configure(host, &self.settings.state_dir)).await.map(Some)
    }

    pub async fn identity(&self) -> Result<&Identity> {
        let identify = || in_time(self.exchange("", "identify", json!({}), |_| {}));
        self.identity.get_or_try_init(identify).await
    }

    /// Tests ssh port forwarding to an open port. Fails only if the login node explicitly refuses.
    pub async fn check_forwarding(&self) -> Result<()> {
        let Some(ssh) = self.ssh().await? else { return Ok(()) };
        let probe = || async {
            let (tell, mut ports) = tokio::sync::mpsc::unbounded_channel();
            let on_event = |event| {
                if let Event::Listening(port) = event {
                    let _ = tell.send(port);
                }
            };
            let forward = async {
                let is_forbidden = ssh.forbids_forwarding(ports.recv().await?).await;
                is_forbidden.then(|| no_forwarding(ssh.host()))
            };
            tokio::select! {
                _ = in_time(self.call::<()>("listen", json!({}), on_event)) => Ok(()),
                refusal = forward => refusal.map_or(Ok(()), Err),
            }
        };
        self.forwards.get_or_try_init(probe).await.copied()
    }

    pub async fn ask<T: DeserializeOwned>(&self, operation: &str, arguments: Value) -> Result<T> {
        in_time(self.call(operation, arguments, |_| {})).await
    }

    /// Runs an operation on the login node. Dropping the future closes the helper's stdin, and the
    /// helper then exits at its next safe point.
    pub async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        arguments: Value,
        on_event: impl FnMut(Event) + Send,
    ) -> Result<T> {
        self.exchange(&self.identity().await?.cluster, operation, arguments, on_event).await
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        cluster: &str,
        operation: &str,
        arguments: Value,
        mut on_event: impl FnMut(Event) + Send,
    ) -> Result<T> {
        let ssh = self.ssh().await?;
        let mut command = tokio::process::Command::from(self.command(ssh)?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().map_err(|cause| unreachable(&format!("cannot run: {cause}")))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut input, output), errors) = pipes.ok_or_else(|| Error::internal("no pipes"))?;
        let stderr = tokio::spawn(tail(errors));

        // If the write fails the child has exited, and its output will say why.
        let _ = input.write_all(self.request(cluster, operation, arguments).as_bytes()).await;
        let mut output = output.take(MOST_OUTPUT_BYTES);
        let mut lines = BufReader::new(&mut output).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            match line.strip_prefix(MARK).and_then(|json| serde_json::from_slice(json).ok()) {
                Some(Line::Begun(_)) => on_event(Event::Begun),
                Some(Line::Step(step)) => on_event(Event::Step(step)),
                Some(Line::Queued(_)) => on_event(Event::Queued),
                Some(Line::Listening(port)) => on_event(Event::Listening(port)),
                Some(Line::Error { code, message }) => return Err(refusal(code, &message)),
                Some(Line::Result(result)) => {
                    // Omit serde's message, which could quote a token from the result.
                    return serde_json::from_value(result).map_err(|_| {
                        Error::new(Code::ProviderReplyInvalid, "the login node's answer is damaged")
                    });
                }
                None => {}
            }
        }
        drop(input);
        if output.limit() == 0 {
            let most = MOST_OUTPUT_BYTES >> 20;
            let message = format!("the login node printed over {most} MiB, and no answer");
            return Err(unreachable(&message)
                .with_hint("Look for a command in its login profile that never ends."));
        }
        let ended = tokio::time::timeout(EXIT_WITHIN, async { (child.wait().await, stderr.await) });
        let (status, stderr) = match ended.await {
            Ok((Ok(status), Ok(stderr))) if !stderr.is_empty() => (status.code(), stderr),
            Ok((Ok(status), _)) => (status.code(), status.to_string()),
            _ => (None, "it hung up".to_owned()),
        };
        Err(match ssh {
            Some(ssh) if matches!(status, None | Some(openssh::FAILED)) => ssh.failed(&stderr),
            _ => unreachable(&format!("python3 on the login node gave no answer: {stderr}")),
        })
    }

    fn command(&self, ssh: Option<&Ssh>) -> Result<Command> {
        let mut command = match ssh {
            Some(ssh) => ssh.python(START),
            None if cfg!(windows) => {
                return Err(refusal(Code::NotSupported, "Slurm's commands do not run on Windows"));
            }
            None => {
                let python = programs::find("python3").or_else(|| self.settings.python.clone());
                let missing = || refusal(Code::NotSupported, "`python3` is not on PATH");
                let mut command = Command::new(python.ok_or_else(missing)?);
                base::process::detach(command.args(["-I", "-S", "-c", START]));
                command
            }
        };
        // Remove our secrets: the job inherits this environment, and Slurm's controller stores it.
        launch::withhold_variables(&mut command, &self.settings);
        Ok(command)
    }

    fn request(&self, cluster: &str, operation: &str, arguments: Value) -> String {
        let slurm: &SlurmSettings = self.settings.section();
        let home = match (&slurm.folder, &slurm.host) {
            (Some(folder), _) => folder.clone(),
            (None, Some(_)) => "~/.colab-mcp".to_owned(),
            (None, None) => self.settings.state_dir.join("slurm").to_string_lossy().into_owned(),
        };
        let (sources, version) = &*CODE;
        let request = json!({
            "home": home,
            "cluster": cluster,
            "sources": sources,
            "version": version,
            "operation": operation,
            "arguments": arguments,
        });
        format!("{}\n{request}\n", json!(INSTALL))
    }
}

async fn in_time<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(ANSWER_WITHIN, answer);
    answer.await.map_err(|_| unreachable("the login node did not answer"))?
}

async fn tail(mut stream: impl AsyncRead + Unpin) -> String {
    let mut kept = Vec::new();
    while stream.read_buf(&mut kept).await.is_ok_and(|length| length > 0) {
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}

fn no_forwarding(host: &str) -> Error {
    Error::new(
        Code::NotSupported,
        format!("{host} forbids TCP forwarding, so no job was submitted"),
    )
    .with_hint("Run colab-mcp on the login node, or ask the site to allow local forwarding.")
}

fn unreachable(message: &str) -> Error {
    refusal(Code::ProviderUnreachable, message)
}

fn refusal(code: Code, message: &str) -> Error {
    let error = Error::new(code, base::secret::scrub(message));
    match code {
        Code::NotSupported => {
            error.with_hint("Run on a login node, or name one in COLAB_MCP_SLURM_HOST.")
        }
        Code::ProviderUnreachable => {
            error.with_hint("Call again once `squeue` works there; nothing was forgotten.")
        }
        _ => error,
    }
}
