//! Leases: proof that a call reaches the same machine that an earlier one did.

use base::random_id;
use serde::{Deserialize, Serialize};

/// Travels in the same message as the work that it guards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub token: String,
    /// If true, the runtime records this token as new instead of checking it.
    pub issue: bool,
}

impl Lease {
    /// The caller's lease, or a new one if it gave none.
    pub fn given_or_new(token: Option<String>) -> Self {
        Self { issue: token.is_none(), token: token.unwrap_or_else(random_id) }
    }
}
