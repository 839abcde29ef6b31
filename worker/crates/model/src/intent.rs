//! A request for a runtime whose outcome is not known yet.

use base::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AllocationRequest, Owner, SessionId};

/// A request for a runtime, stored before the provider is asked and kept until its outcome is
/// known. While this record exists, the provider may have a runtime under its `key`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub key: String,
    pub session_id: SessionId,
    pub provider: String,
    pub owner: Owner,
    pub request: AllocationRequest,
    pub asked_at: Timestamp,
    /// How often the provider has been asked. A refusal closes the intent only if it answers the
    /// first request, as an earlier unanswered one may have created a runtime.
    pub asks: u32,
}
