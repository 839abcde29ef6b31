//! Code shared by the providers that start a Jupyter server, on this machine or on a cluster.

pub mod recipe;

use std::ffi::OsStr;
use std::process::Command;

use base::Settings;
use sha2::{Digest, Sha256};

pub const SERVE: &str = include_str!("serve.py");

/// The name of a session's root folder. A person can recognise it, and it differs
/// for every session, also on a file system that ignores case.
pub fn root_name(session: &str) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
    let readable: String = session.chars().take(40).map(plain).collect();
    format!("{readable}-{}", hex::encode(&Sha256::digest(session)[..6]))
}

/// Removes our settings and secrets from the command's environment, so no server or
/// kernel sees them.
pub fn withhold_variables(command: &mut Command, settings: &Settings) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_withheld(name, settings)) {
        command.env_remove(name);
    }
}

fn is_withheld(name: &OsStr, settings: &Settings) -> bool {
    let name = name.to_string_lossy();
    settings.secrets.contains_key(name.as_ref())
        || name.starts_with(base::settings::PREFIX)
        // These could send kernels to a gateway, or plots to a window.
        || name.starts_with("JUPYTER_")
        || name == "MPLBACKEND"
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn any_session_name_gets_a_plain_folder_of_its_own() {
        let long = "é".repeat(500);
        let sessions = ["", ".", "..", "../up", "a/b", "a b", "a_b", "A_B", "nul", "\0", &long];
        let names = sessions.map(root_name);
        for name in &names {
            assert!(name.len() <= 53, "{name}");
            assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)), "{name}");
        }
        let distinct: BTreeSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
        assert_eq!(distinct.len(), sessions.len());
    }
}
