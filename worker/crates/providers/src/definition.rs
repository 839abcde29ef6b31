//! What a provider declares about itself. All of it is known before any setting is read.

use std::sync::Arc;

use base::Settings;
use model::Hardware;

use crate::{Provider, arguments, settings};

pub struct Definition {
    pub facts: Facts,
    /// Makes the provider. It must be cheap, and do no I/O.
    pub open: fn(&Arc<Settings>) -> Arc<dyn Provider>,
    /// Its own tool arguments and flags.
    pub arguments: Option<arguments::Declaration>,
    /// Its own `COLAB_MCP_` settings.
    pub settings: Option<settings::Declaration>,
    /// Other environment variables that it reads, or that the programs it starts do. Some clients
    /// give a server only the variables that are named in its entry.
    pub variables: &'static [&'static str],
}

/// What is true of a provider whatever it is asked. Code above the providers decides by these,
/// and by each runtime's [`model::Traits`], and never by a provider's name.
pub struct Facts {
    /// What callers, settings and stored records call it.
    pub name: &'static str,
    /// What to allocate when the caller names no hardware.
    pub default_hardware: Hardware,
    /// False if it can only attach to servers that someone else started.
    pub allocates: bool,
    /// Whether its runtimes bill until they are released, in which case ours get limits by default.
    pub rents_runtimes: bool,
    /// Whether the provider takes back a runtime that shows no activity.
    pub reclaims_idle: bool,
    /// Whether its runtimes see all of this machine's files, under the same paths.
    pub shares_disk: bool,
    /// Whether the provider uses the sign-in that `colab-mcp auth` makes.
    pub uses_sign_in: bool,
    /// The folders that its image puts at a runtime's root, which are not the user's results.
    pub image_folders: &'static [&'static str],
}
