//! Whose a runtime is, which decides what a stop may do to it.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// We asked the provider for it, so its bill is ours to end.
    Allocated,
    /// The Python colab-mcp allocated it, and an earlier version took it over.
    Imported {
        /// How far that version got with the import. It may still read this.
        stage: String,
    },
    /// Someone else allocated it on the same account, for example in a browser.
    Attached {
        /// A stop ends only our own work, and does not release it. This also holds when a held
        /// stop is tried again.
        is_spared: bool,
    },
    /// Someone else started the server, and no provider can release it.
    Borrowed,
}

impl Ownership {
    /// Whether nobody else will release the runtime if we do not.
    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Allocated | Self::Imported { .. })
    }

    pub fn is_attached(&self) -> bool {
        matches!(self, Self::Attached { .. })
    }

    pub fn is_borrowed(&self) -> bool {
        *self == Self::Borrowed
    }

    /// Whether the runtime goes on running after the session's stop.
    pub fn outlives_session(&self) -> bool {
        matches!(self, Self::Attached { is_spared: true } | Self::Borrowed)
    }

    /// Whether a release would also destroy work that was done before the session began.
    pub fn holds_earlier_work(&self) -> bool {
        matches!(self, Self::Attached { .. } | Self::Imported { .. })
    }

    /// Chooses whether a stop leaves an attached runtime running. No other runtime has that choice.
    pub fn set_spared(&mut self, spared: bool) {
        if let Self::Attached { is_spared } = self {
            *is_spared = spared;
        }
    }
}
