//! Runs the system's `ssh` with the user's configuration, and never lets it prompt.
//! It is for any provider that reaches a host that way.

pub mod tunnel;

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base::{Code, Error, Result, files};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The status that ssh exits with when it fails itself, and not the remote command.
pub const FAILED: i32 = 255;
/// The ssh options that we always set, as the user's own values could break our commands.
const FIXED: [&str; 7] = [
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "EscapeChar=none",
];
/// The longest path for a control socket. It must fit in 104 bytes, and ssh adds 17 while creating
/// it.
const LONGEST_SOCKET: usize = 86;
/// ssh's messages for a forbidden port forward, on a direct and on a shared connection.
const FORBIDDEN: [&str; 2] = ["administratively prohibited", "refused by peer"];
const CONFIG_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ssh {
    host: String,
    /// The options that we add where the user's configuration sets none.
    options: Vec<String>,
}

impl Ssh {
    /// Reads the user's ssh configuration for the host. Unless it already sets up connection
    /// sharing, our commands share a connection through a socket in `state_dir`.
    pub async fn configure(host: &str, state_dir: &Path) -> Result<Self> {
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
        let sockets = state_dir.join("ssh");
        files::create_private_folder(&sockets)?;
        let socket = sockets.join(hex::encode(&Sha256::digest(config.as_bytes())[..5]));
        ssh.options = additions(&config, socket.to_str().filter(|_| cfg!(unix)));
        Ok(ssh)
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// An `ssh` to the host with these flags. Any further argument is the remote command.
    pub fn command(&self, flags: &[&str]) -> std::process::Command {
        let mut command = std::process::Command::new("ssh");
        for option in FIXED.into_iter().chain(self.options.iter().map(String::as_str)) {
            command.args(["-o", option]);
        }
        command.args(flags).args(["--", &self.host]);
        // Disable askpass: a jump host's ssh lacks our `BatchMode`, but then has no way to prompt.
        command.env("SSH_ASKPASS_REQUIRE", "never");
        base::process::detach(&mut command);
        command
    }

    /// Runs a line of Python on the host, which gets our stdin. Two shells read the line, so it
    /// must be a constant with no quotes, `$` or backslash.
    pub fn python(&self, code: &'static str) -> std::process::Command {
        // Many sites set up PATH and `module` only in a login shell. Its profile may read stdin or
        // start another shell, so stdin is kept on descriptor 7 until Python starts.
        let login = r#"exec bash -lc "$0" 7<&0 </dev/null"#;
        let python = format!(r#"exec python3 -I -S -c "{code}" <&7 7<&-"#);
        let mut command = self.command(&[]);
        command.arg(format!("exec sh -c '{login}' '{python}'"));
        command
    }

    /// Whether the host explicitly forbids forwarding to `port`, which must be open
    /// on its loopback.
    pub async fn forbids_forwarding(&self, port: u16) -> bool {
        let command = self.command(&["-o", "LogLevel=INFO", "-W", &format!("127.0.0.1:{port}")]);
        let mut command = tokio::process::Command::from(command);
        let Ok(output) = command.stdin(Stdio::null()).kill_on_drop(true).output().await else {
            return false;
        };
        let stderr = String::from_utf8_lossy(&output.stderr);
        FORBIDDEN.iter().any(|words| stderr.contains(words))
    }

    pub fn failed(&self, cause: &str) -> Error {
        Error::new(Code::SshFailed, format!("ssh {} failed: {}", self.host, cause.trim()))
    }
}

/// The ssh options to add, given the user's effective configuration as printed by `ssh -G`.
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
        // If our command became the master connection, its exit would close the user's other
        // sessions.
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
