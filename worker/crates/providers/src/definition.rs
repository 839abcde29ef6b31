//! What a provider declares about itself. All of it is known before any setting is read.

use std::sync::Arc;

use base::Settings;
use model::Hardware;

use crate::{Provider, arguments, settings};

pub struct Definition {
    pub facts: Facts,
    /// Constructs the provider. It must be cheap, and do no I/O.
    pub open: fn(&Arc<Settings>) -> Arc<dyn Provider>,
    /// The provider's own tool arguments and command-line flags.
    pub arguments: Option<arguments::Declaration>,
    /// The provider's own `COLAB_MCP_` settings.
    pub settings: Option<settings::Declaration>,
    /// Other environment variables that the provider, or a program that it starts, reads. They are
    /// listed because some MCP clients pass a server only the variables named in its configuration.
    pub variables: &'static [&'static str],
}

/// A provider's fixed properties. Code outside the providers branches on these and on each
/// runtime's [`model::Traits`], never on a provider's name.
pub struct Facts {
    /// The provider's name in tool arguments, settings and stored records.
    pub name: &'static str,
    /// What to allocate when the caller names no hardware.
    pub default_hardware: Hardware,
    /// False if the provider can only attach to servers that someone else started.
    pub allocates: bool,
    /// Whether runtimes are billed until released. If so, those we allocate get limits by default.
    pub rents_runtimes: bool,
    /// Whether the provider takes back a runtime that shows no activity.
    pub reclaims_idle: bool,
    /// Whether the provider's runtimes see all of this machine's files, under the same paths.
    pub shares_disk: bool,
    /// Whether the provider uses the sign-in that `colab-mcp auth` makes.
    pub uses_sign_in: bool,
    /// Folders that the provider's machine image puts at a runtime's root. They are
    /// not user results.
    pub image_folders: &'static [&'static str],
}
