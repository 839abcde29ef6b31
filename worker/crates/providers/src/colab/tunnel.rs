//! Colab's control plane, through its `/tun/m` routes. A request that changes anything is a GET for
//! an XSRF token, then a POST to the same URL.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base::{Code, Error, Result, Secret, Settings};
use model::{Hardware, Runtime};
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use url::Url;
use uuid::Uuid;

use super::transport::{Call, Transport};
use super::wire::{self, Assignment, Assignments, Propagation, SERVER, Xsrf};
use super::{ControlPlane, refusal};
use crate::AllocateError::{self, Refused, Unanswered};
use crate::colab::web::{Failure, Reply};
use crate::{Capacity, Consent, Listing};

/// The time limit for `assign`, which answers once the machine has booted: over 70 s for some TPUs.
const ASSIGN_LIMIT: Duration = Duration::from_secs(120);
const PING_LIMIT: Duration = Duration::from_secs(10);

pub struct Tunnel {
    transport: Transport,
}

/// Whether Colab has already assigned a runtime to an allocation key.
enum Known {
    Assigned(Box<Assignment>),
    Unassigned { xsrf: Secret },
}

#[async_trait]
impl ControlPlane for Tunnel {
    async fn allocate(&self, key: Uuid, hardware: &Hardware) -> Result<Runtime, AllocateError> {
        let url = self.assign_url(key, hardware);
        let (reply, _) = self.transport.answer(&url, Call::Get).await.map_err(Refused)?;
        if reply.status.is_client_error() {
            return Err(Refused(self.refusal(&reply, hardware).await));
        }
        match known(&reply).map_err(Refused)? {
            Known::Assigned(assignment) => self.complete(&assignment).await.map_err(Unanswered),
            Known::Unassigned { xsrf } => self.assign(key, hardware, &xsrf).await,
        }
    }

    async fn find(&self, key: Uuid, hardware: &Hardware) -> Result<Option<Runtime>> {
        let (reply, _) = self.transport.answer(&self.assign_url(key, hardware), Call::Get).await?;
        match known(&reply)? {
            Known::Assigned(assignment) => self.complete(&assignment).await.map(Some),
            Known::Unassigned { .. } => Ok(None),
        }
    }

    async fn list(&self) -> Result<Listing> {
        let url = self.transport.url(&["assignments"], &[]);
        let (reply, owner) = self.transport.answer(&url, Call::Get).await?;
        Ok(Listing { owner, runtimes: reply.json::<Assignments>(SERVER)?.runtimes()? })
    }

    async fn release(&self, endpoint: &str) -> Result<()> {
        let url = self.transport.url(&["unassign", endpoint], &[]);
        let (mut reply, _) = self.transport.answer(&url, Call::Get).await?;
        if reply.status.is_success() {
            let Xsrf { token } = reply.json(SERVER)?;
            (reply, _) = self.transport.answer(&url, Call::Post { xsrf: &token }).await?;
        }
        // A 404 means that there was nothing to release. Accepting it is safe, as only Colab's list
        // of assignments is taken as proof that a runtime is gone.
        let accepted = reply.status.is_success() || reply.status == StatusCode::NOT_FOUND;
        if accepted { Ok(()) } else { Err(reply.error(SERVER)) }
    }

    async fn capacity(&self) -> Result<Capacity> {
        let info = self.fetch(&self.transport.url(&["ccu-info"], &[]), Call::Get).await?;
        Ok(wire::capacity(&serde_json::Value::Object(info)))
    }

    async fn ping(&self, endpoint: &str) -> Result<()> {
        let url = self.transport.url(&[endpoint, "keep-alive", ""], &[]);
        let unknown =
            || Error::new(Code::AssignmentGone, format!("Colab does not know {endpoint}"));
        match self.transport.send(&url, Call::Ping(PING_LIMIT)).await?.0 {
            Ok(reply) if reply.status.is_success() => Ok(()),
            Ok(reply) if reply.status == StatusCode::NOT_FOUND => Err(unknown()),
            Ok(reply) => Err(reply.error(SERVER)),
            // Colab records the ping and forwards it to the runtime, which may not answer. A dead
            // network also times out, so fetch the listing to check that Colab is reachable.
            Err(Failure::TimedOut(_)) => {
                let listed = self.list().await?.runtimes.iter().any(|it| it.endpoint == endpoint);
                if listed { Ok(()) } else { Err(unknown()) }
            }
            Err(failure) => Err(failure.error(SERVER)),
        }
    }

    async fn authorize(&self, endpoint: &str, kind: &str) -> Result<Consent> {
        match self.propagate(endpoint, kind, true).await? {
            Consent::Granted => self.propagate(endpoint, kind, false).await,
            needed => Ok(needed),
        }
    }
}

impl Tunnel {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self { transport: Transport::new(settings) }
    }

    fn assign_url(&self, key: Uuid, hardware: &Hardware) -> Url {
        let query = wire::assign_query(key, hardware);
        let query: Vec<_> = query.iter().map(|(name, value)| (*name, value.as_str())).collect();
        self.transport.url(&["assign"], &query)
    }

    /// Sends the `assign` POST, the only request that can create a runtime.
    async fn assign(
        &self,
        key: Uuid,
        hardware: &Hardware,
        xsrf: &Secret,
    ) -> Result<Runtime, AllocateError> {
        let call = Call::PostOnce { xsrf, limit: ASSIGN_LIMIT };
        let sent = self.transport.send(&self.assign_url(key, hardware), call).await;
        let reply = sent.map_err(Refused)?.0.map_err(|failure| match failure {
            Failure::NotSent(_) => Refused(failure.error(SERVER)),
            Failure::TimedOut(_) | Failure::Broken(_) => Unanswered(failure.error(SERVER)),
        })?;
        if reply.status.is_client_error() {
            return Err(Refused(self.refusal(&reply, hardware).await));
        }
        if reply.status == StatusCode::SERVICE_UNAVAILABLE {
            // Colab answers 503 when it has no machine free, but a gateway in front of it may also
            // do so. So check whether a runtime was created.
            let found = self.find(key, hardware).await.map_err(Unanswered)?;
            return found.ok_or_else(|| Refused(refusal::no_stock(hardware)));
        }
        let assignment: Assignment = reply.json(SERVER).map_err(Unanswered)?;
        match refusal::of_outcome(assignment.outcome, hardware) {
            Some(error) if assignment.endpoint().is_none() => Err(Refused(error)),
            _ => self.complete(&assignment).await.map_err(Unanswered),
        }
    }

    async fn refusal(&self, reply: &Reply, hardware: &Hardware) -> Error {
        match reply.status {
            StatusCode::BAD_REQUEST => refusal::not_entitled(hardware),
            StatusCode::PRECONDITION_FAILED => {
                let held = self.assignments().await.ok().map(|listed| listed.len());
                refusal::at_limit(hardware, held)
            }
            _ => reply.error(SERVER),
        }
    }

    /// Converts an assignment to a runtime, using Colab's list of assignments if
    /// fields are missing.
    async fn complete(&self, assignment: &Assignment) -> Result<Runtime> {
        let runtime = assignment.runtime();
        let whole = runtime.is_ok() && assignment.accelerator.is_some();
        match assignment.endpoint() {
            Some(endpoint) if !whole => {
                self.listed(endpoint).await?.map_or(runtime, |entry| entry.runtime())
            }
            _ => runtime,
        }
    }

    async fn assignments(&self) -> Result<Vec<Assignment>> {
        let url = self.transport.url(&["assignments"], &[]);
        Ok(self.fetch::<Assignments>(&url, Call::Get).await?.assignments)
    }

    async fn listed(&self, endpoint: &str) -> Result<Option<Assignment>> {
        Ok(self.assignments().await?.into_iter().find(|entry| entry.endpoint() == Some(endpoint)))
    }

    async fn propagate(&self, endpoint: &str, kind: &str, dry_run: bool) -> Result<Consent> {
        let query = [
            ("authtype", kind),
            ("version", "2"),
            ("dryrun", if dry_run { "true" } else { "false" }),
            ("propagate", "true"),
            ("record", "false"),
        ];
        let url = self.transport.url(&["credentials-propagation", endpoint], &query);
        let Xsrf { token } = self.fetch(&url, Call::Get).await?;
        match self.fetch(&url, Call::Post { xsrf: &token }).await? {
            Propagation { success: true, .. } => Ok(Consent::Granted),
            Propagation { unauthorized_redirect_uri: Some(link), .. } => {
                Ok(Consent::Needed(link.into()))
            }
            Propagation { .. } => Err(wire::invalid("neither success nor a link for consent")),
        }
    }

    async fn fetch<T: DeserializeOwned>(&self, url: &Url, call: Call<'_>) -> Result<T> {
        self.transport.answer(url, call).await?.0.json(SERVER)
    }
}

fn known(reply: &Reply) -> Result<Known> {
    match reply.json::<Assignment>(SERVER)? {
        assignment if assignment.endpoint().is_some() => Ok(Known::Assigned(Box::new(assignment))),
        Assignment { token: Some(xsrf), .. } => Ok(Known::Unassigned { xsrf }),
        _ => Err(wire::invalid("neither an `endpoint` nor a `token`")),
    }
}
