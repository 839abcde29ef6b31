//! The system's `ssh`, as the user has configured it, but never asking anything.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base::{Code, Error, Result, files};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// These would get in the way of a command or a forward of ours, whatever the user prefers.
const FIXED: [&str; 7] = [
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "EscapeChar=none",
];
/// A socket's path must fit in 104 bytes, and ssh adds 17 while it makes one.
const LONGEST_SOCKET: usize = 86;
/// What ssh says of a forward that is not allowed, by itself and through a shared connection.
const FORBIDDEN: [&str; 2] = ["administratively prohibited", "refused by peer"];
const CONFIG_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ssh {
    host: String,
    /// For what the user's configuration leaves open.
    options: Vec<String>,
}

impl Ssh {
    /// `sockets` is a private folder for a shared connection, should the user have none.
    pub async fn configure(host: &str, sockets: &Path) -> Result<Self> {
        let mut ssh = Self { host: host.to_owned(), options: Vec::new() };
        let mut asking = tokio::process::Command::from(ssh.command(&["-G"]));
        let asking = asking.stdin(Stdio::null()).kill_on_drop(true).output();
        let said = tokio::time::timeout(CONFIG_WITHIN, asking).await;
        let said = said.map_err(|_| ssh.failed("reading its configuration timed out"))?;
        let said = said.map_err(|cause| ssh.failed(&format!("cannot run ssh: {cause}")))?;
        if !said.status.success() {
            return Err(ssh.failed(&String::from_utf8_lossy(&said.stderr)));
        }
        let config = String::from_utf8_lossy(&said.stdout);
        files::create_private_folder(sockets)?;
        let socket = sockets.join(hex::encode(&Sha256::digest(config.as_bytes())[..5]));
        ssh.options = additions(&config, socket.to_str().filter(|_| cfg!(unix)));
        Ok(ssh)
    }

    /// Whatever is added after this is the remote command.
    pub fn command(&self, flags: &[&str]) -> std::process::Command {
        let mut command = std::process::Command::new("ssh");
        for option in FIXED.into_iter().chain(self.options.iter().map(String::as_str)) {
            command.args(["-o", option]);
        }
        command.args(flags).args(["--", &self.host]);
        // A jump host does not get our options, but with no terminal and no helper it cannot ask.
        command.env("SSH_ASKPASS_REQUIRE", "never");
        base::process::detach(&mut command);
        command
    }

    /// Tries a forward to an open port of the host's own loopback.
    pub async fn refusal_to_forward(&self, port: u16) -> Option<Error> {
        let command = self.command(&["-o", "LogLevel=INFO", "-W", &format!("127.0.0.1:{port}")]);
        let mut command = tokio::process::Command::from(command);
        let said = command.stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?;
        let said = String::from_utf8_lossy(&said.stderr);
        FORBIDDEN.iter().any(|words| said.contains(words)).then(|| {
            let message = format!("{} forbids TCP forwarding, so no job was submitted", self.host);
            Error::new(Code::NotSupported, message).with_hint(
                "Run colab-mcp on the login node, or ask the site to allow local forwarding.",
            )
        })
    }

    pub fn failed(&self, cause: &str) -> Error {
        Error::new(Code::SshFailed, format!("ssh {} failed: {}", self.host, cause.trim()))
    }
}

/// What to add to the configuration that `ssh -G` has printed.
fn additions(config: &str, socket: Option<&str>) -> Vec<String> {
    let is_set = |name: &str| {
        let mut settings = config.lines().filter_map(|line| line.split_once(' '));
        settings.any(|(key, value)| key == name && !["none", "no", "0"].contains(&value.trim()))
    };
    let mut options = Vec::new();
    if !is_set("connecttimeout") {
        options.push("ConnectTimeout=20".to_owned());
    }
    if !is_set("serveraliveinterval") {
        options.push("ServerAliveInterval=10".to_owned());
    }
    let socket =
        socket.filter(|it| it.len() <= LONGEST_SOCKET && !it.contains(['%', '"', '$', '\\']));
    if let Some(socket) = socket.filter(|_| !is_set("controlpath")) {
        options.extend(["ControlMaster=auto", "ControlPersist=90"].map(str::to_owned));
        options.push(format!("ControlPath=\"{socket}\""));
    } else if !is_set("controlpersist") {
        // As the master, a command of ours would take the user's other sessions with it.
        options.push("ControlMaster=no".to_owned());
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_user_left_open_is_added() {
        let own = "controlpath /s\ncontrolpersist 600\nconnecttimeout 5\nserveraliveinterval 60\n";
        assert!(additions(own, Some("/ours")).is_empty());
        let brief = own.replace("600", "no");
        assert_eq!(additions(&brief, Some("/ours")), ["ControlMaster=no"]);
        let bare = additions("connecttimeout none\nserveraliveinterval 0\n", Some("/o urs"));
        assert_eq!((bare.len(), bare[4].as_str()), (5, "ControlPath=\"/o urs\""));
    }
}
