//! Providers' own options, as they are checked and stored. What they mean is each provider's affair.

mod address;
mod slurm;

use base::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::address::Address;
pub use self::slurm::SlurmOptions;
use crate::Server;

/// What only one provider understands. The others refuse it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub slurm: Option<SlurmOptions>,
    pub jupyter: Option<Address>,
}

impl Options {
    /// Refuses what is meant for any provider but this one.
    pub fn only_for(&self, provider: &str) -> Result<()> {
        let given = [
            (self.slurm.is_some(), "slurm", "`slurm` is"),
            (self.jupyter.is_some(), Address::PROVIDER, "`url` and `token` are"),
        ];
        match given.into_iter().find(|(is_given, owner, _)| *is_given && *owner != provider) {
            Some((_, owner, what)) => {
                Err(Error::invalid(format!("{what} for the {owner} provider, not for {provider}")))
            }
            None => Ok(()),
        }
    }

    /// Whether they say where a server is, or how to get in.
    pub fn has_address(&self) -> bool {
        self.jupyter.is_some()
    }

    pub fn forget_tokens(&mut self) {
        self.jupyter.iter_mut().for_each(|address| address.token = None);
    }

    /// Takes in a change of address, so that these options would lead to `reached` again.
    pub fn readdress(&mut self, change: &Self, reached: &Server) {
        let old = self.jupyter.take().unwrap_or_default();
        let new = change.jupyter.clone().unwrap_or_default();
        let in_use = old.token.filter(|token| token == reached.access.token());
        self.jupyter = Some(Address { url: new.url.or(old.url), token: new.token.or(in_use) });
    }
}
