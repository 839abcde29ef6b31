//! Who owns a session's runtime, which decides whether stopping the session may release it.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// We allocated the runtime, so we must release it to end its billing.
    Allocated,
    /// The Python colab-mcp allocated the runtime, and an earlier version of ours imported it.
    Imported {
        /// How far the import got. Kept because the earlier version may still read it.
        stage: String,
    },
    /// Someone else allocated the runtime on the same account, for example in a browser.
    Attached {
        /// Stopping the session ends only our own work, and leaves the runtime running. This also
        /// applies when a postponed stop is retried.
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
