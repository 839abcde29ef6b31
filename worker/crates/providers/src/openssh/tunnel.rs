//! A port on this machine's loopback that leads, through ssh, to a port that the host can reach.
//!
//! A detached process holds the port, so that all our processes and a browser
//! can share it. It gives each connection an `ssh -W` of its own, so there is
//! no standing forward that a cut could break: the next connection just works.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use base::lock::FileLock;
use base::time::{self, Timestamp};
use base::{Error, Result, files};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Ssh;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const OPEN_WITHIN: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Tunnel {
    /// The folder that holds the tunnel's port number and locks. Deleting it closes the tunnel.
    pub folder: PathBuf,
    pub ssh: Ssh,
    /// The destination as `HOST:PORT`, seen from the ssh host.
    pub target: String,
    /// When the runtime ends. After that the tunnel closes as soon as it has no connection.
    pub ends_at: Option<Timestamp>,
}

impl Tunnel {
    /// Returns the tunnel's local port, first starting its detached process if none is running.
    pub async fn open(&self) -> Result<u16> {
        let _turn = FileLock::exclusive(&self.folder.join("gate")).await?;
        if FileLock::try_exclusive(&self.folder.join("held"))?.is_some() {
            let started = tokio::time::timeout(OPEN_WITHIN, self.start()).await;
            let started = started.unwrap_or_else(|late| Err(late.into()));
            started.map_err(|cause| self.ssh.failed(&format!("cannot open a tunnel: {cause}")))?;
        }
        self.port().ok_or_else(|| self.ssh.failed("the tunnel has no port"))
    }

    /// The lock file which proves that our tunnel owns the port. Tunnels of earlier versions hold
    /// none.
    pub fn proof(&self, port: u16) -> Option<PathBuf> {
        Some(self.port_lock(port)).filter(|lock| FileLock::is_held(lock))
    }

    fn port_lock(&self, port: u16) -> PathBuf {
        self.folder.join(format!("held-{port}"))
    }

    async fn start(&self) -> std::io::Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("tunnel").arg(serde_json::to_string(self)?);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        base::process::detach(&mut command);
        let mut child = tokio::process::Command::from(command).spawn()?;
        let output = child.stdout.take().ok_or(std::io::ErrorKind::BrokenPipe)?;
        match BufReader::new(output).lines().next_line().await? {
            Some(_) => Ok(()),
            None => Err(std::io::Error::other("its process exited")),
        }
    }

    fn port(&self) -> Option<u16> {
        std::fs::read_to_string(self.folder.join("port")).ok()?.parse().ok()
    }

    /// Binds the previous tunnel's port if it is free, so that existing links and stored URLs work.
    async fn listen(&self) -> Result<(TcpListener, FileLock)> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match bind(self.port().unwrap_or(0)).await {
            Err(_) => bind(0).await,
            bound => bound,
        };
        let listener = listener.map_err(Error::internal)?;
        let port = listener.local_addr().map_err(Error::internal)?.port();
        let proof = FileLock::exclusive(&self.port_lock(port)).await?;
        if self.port() != Some(port) {
            files::write_private(&self.folder.join("port"), port.to_string().as_bytes())?;
        }
        Ok((listener, proof))
    }

    fn carry(&self, mut client: TcpStream) -> impl Future<Output = std::io::Result<u64>> + use<> {
        let mut command = tokio::process::Command::from(self.ssh.command(&["-W", &self.target]));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        async move {
            client.set_nodelay(true)?;
            let mut ssh = command.spawn()?;
            let pipes = ssh.stdin.take().zip(ssh.stdout.take());
            let (mut to_node, from_node) = pipes.ok_or(std::io::ErrorKind::BrokenPipe)?;
            let (from_client, mut to_client) = client.split();
            let (mut from_client, mut from_node) = (wide(from_client), wide(from_node));
            tokio::select! {
                ended = tokio::io::copy_buf(&mut from_client, &mut to_node) => ended,
                ended = tokio::io::copy_buf(&mut from_node, &mut to_client) => ended,
            }
        }
    }
}

fn wide<R: tokio::io::AsyncRead>(reader: R) -> BufReader<R> {
    BufReader::with_capacity(64 << 10, reader)
}

pub fn close(folder: &Path) {
    if let Err(error) = files::remove_folder(folder) {
        tracing::warn!(%error, "cannot close a tunnel");
    }
}

/// The detached process: holds the port of a [`Tunnel`], given as JSON, until its folder is deleted.
pub async fn serve(json: &str) -> Result<()> {
    let tunnel: Tunnel = serde_json::from_str(json).map_err(Error::internal)?;
    let Some(_held) = FileLock::try_exclusive(&tunnel.folder.join("held"))? else { return Ok(()) };
    let (listener, _proof) = tunnel.listen().await?;
    let port = tunnel.port();
    // Ignore a write error: the process that started this one may have stopped reading.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), b"open\n");
    let (mut connections, mut looks) = (JoinSet::new(), tokio::time::interval(LOOK_EVERY));
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => drop(connections.spawn(tunnel.carry(client))),
            _ = looks.tick() => {
                while connections.try_join_next().is_some() {}
                let is_overdue = tunnel.ends_at.is_some_and(|end| end < time::now());
                if tunnel.port() != port || (is_overdue && connections.is_empty()) {
                    connections.shutdown().await;
                    return Ok(());
                }
            }
        }
    }
}
