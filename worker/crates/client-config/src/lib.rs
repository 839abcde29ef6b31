//! Registers this server with MCP clients, and finds what is wrong with a registration.
//!
//! Each client's file is edited here and not through its own `mcp add`. Those commands drop a BOM,
//! CRLF or comments, cannot set every key, and need a separate step to remove an old entry.
//! Nothing here prints or prompts.

mod client;
mod command;
mod config;
mod entry;
pub mod environment;
mod review;

use std::path::PathBuf;

use base::{Error, Result};

pub use self::client::Client;
pub use self::command::ServerCommand;
use self::config::Config;
pub use self::entry::{Registration, parse_name};
pub use self::review::{Problem, Review, review};

/// How many times to try an edit, starting over if the client saves its file in the meantime.
const ATTEMPTS: usize = 20;

#[derive(Debug)]
pub enum Outcome {
    Added,
    /// An old entry was replaced. `dropped` names its keys and variables that the new one lacks.
    Replaced {
        dropped: Vec<String>,
    },
    /// An entry of this name was there, and was left alone.
    Kept {
        is_same: bool,
    },
}

/// Finds a program by path, or by name on `PATH`. On Windows it also finds npm's `.cmd` files.
pub fn find_program(name: &str) -> Option<PathBuf> {
    which::which(name).ok()
}

/// Fails if [`register`] would, for a reason that can be known without writing.
pub fn check(client: Client) -> Result<()> {
    client.check_installed()?;
    Config::read(client).map(drop)
}

/// Adds the entry to the client's file, which is replaced whole or not at all.
pub fn register(client: Client, registration: &Registration, force: bool) -> Result<Outcome> {
    for _ in 0..ATTEMPTS {
        let config = Config::read(client)?;
        let old = config.servers.get(&registration.name);
        let new = registration.entry(Some(client), old);
        let outcome = match old {
            None => Outcome::Added,
            Some(old) if *old == new || !force => {
                return Ok(Outcome::Kept { is_same: *old == new });
            }
            Some(old) => Outcome::Replaced { dropped: entry::dropped(old, &new) },
        };
        if config.put(&registration.name, &new)? {
            return Ok(outcome);
        }
    }
    let message = format!("another program keeps writing {}", client.config()?.display());
    Err(Error::new(base::Code::LocalIo, message)
        .with_hint(format!("Close {}, and run this again.", client.title())))
}
