//! Leases: proof that a call reaches the same machine that an earlier one did.
//!
//! A token holds a fingerprint and an expiry, so no list of tokens is kept anywhere. The worker
//! checks that the fingerprint is the session's, and the agent checks that it is the machine's, in
//! the same message as the work. A token grants no access, so it needs no signature.

use std::time::Duration;

use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::Session;

const LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub token: String,
    pub expires_at: Timestamp,
    /// Whether it was issued for this call, and not passed in by the caller.
    pub is_new: bool,
}

impl Lease {
    pub fn issue(session: &Session) -> Self {
        let expires_at = time::from_now(LIFETIME);
        let token = format!("{}.{}", session.id, expires_at.as_millisecond());
        Self { token, expires_at, is_new: true }
    }

    /// The caller's lease if it is valid for this session, or a new one if the caller gave none.
    pub fn given_or_new(session: &Session, token: Option<&str>) -> Result<Self> {
        let Some(token) = token else { return Ok(Self::issue(session)) };
        Self::accept(session, token).map_err(|error| {
            error.with("session", &session.name).with("request_submission", "not_submitted")
        })
    }

    fn accept(session: &Session, token: &str) -> Result<Self> {
        let milliseconds = match token.rsplit_once('.') {
            Some((fingerprint, expiry)) if *fingerprint == *session.id => expiry.parse().ok(),
            _ => None,
        };
        let Some(milliseconds) = milliseconds else {
            return Err(match session.allocation().and_then(|it| it.last_lease) {
                Some(_) => Error::new(Code::LeaseStale, "the lease is not one of this runtime's"),
                None => Error::new(Code::LeaseMissing, "no lease has been issued for this runtime"),
            });
        };
        let expires_at = time::from_millis(milliseconds);
        // The second lifetime allows for a clock that has been set back.
        if expires_at > time::from_now(2 * LIFETIME) {
            return Err(Error::new(
                Code::LeaseStale,
                "no lease was issued with such a late expiry",
            ));
        }
        let lease = Self { token: token.to_owned(), expires_at, is_new: false };
        lease.check_expiry()?;
        Ok(lease)
    }

    /// Fails if a lease passed in by the caller has expired. A newly issued lease always passes.
    pub fn check_expiry(&self) -> Result<()> {
        if !self.is_new && self.expires_at <= time::now() {
            return Err(Error::new(Code::LeaseExpired, "the lease is over an hour old"));
        }
        Ok(())
    }
}
