//! A runtime that someone else started: its address may change, and it outlives the session.

use agent_client::check_fingerprint;
use base::{Code, Error, Result};
use model::{Allocation, Options, Session, SessionId, SessionState};
use store::Durability;

use crate::Sessions;

impl Sessions {
    /// Points a session at another address of the same machine. Nothing changes
    /// unless its fingerprint is found there, so a wrong URL loses no run.
    pub async fn readdress(&self, session: &Session, options: &Options) -> Result<Session> {
        let provider = self.provider(&session.provider)?;
        let Some(addresses) = provider.addresses() else {
            let message = "this provider's runtimes have no address to change";
            return Err(Error::new(Code::NotSupported, message));
        };
        let allocation =
            session.allocation().ok_or_else(|| Error::internal("it has no runtime"))?;
        let endpoint = &allocation.runtime.endpoint;
        let runtime = addresses.try_address(endpoint, options).await?;
        let state = SessionState::Ready {
            allocation: Allocation { runtime, ..allocation.clone() },
            held: None,
        };
        let trial = Session { state, ..session.clone() };
        check_fingerprint(&trial).await.map_err(|error| match error.code() {
            Code::RuntimeReplaced => {
                let message = format!("that is not the machine of session `{}`", session.name);
                Error::new(Code::RuntimeReplaced, message).with_hint(
                    "Nothing was changed. Give it a new session name, or colab_stop this one with \
                     force=true if its machine is gone.",
                )
            }
            _ => error,
        })?;
        let runtime = addresses.readdress(endpoint, options).await?;
        let stored = self.get(&session.id)?.spec.options;
        let options = addresses.after_change(&stored, options, &runtime.server)?;
        self.update(&session.id, Durability::Synced, |session| {
            session.spec.options = options;
            if let Some(allocation) = session.allocation_mut() {
                allocation.runtime = runtime;
                allocation.replaced_at = None;
            }
            session.keepalive = Default::default();
        })
    }

    /// Whether `options` include a server address, so that starting an existing session with them
    /// may change its address.
    pub fn gives_address(&self, provider: &str, options: &Options) -> Result<bool> {
        Ok(options.has(provider) && self.provider(provider)?.addresses().is_some())
    }

    /// The options to store with the session once it has ended, which hold no token. Options
    /// that cannot be read are dropped whole, so that they neither keep a token nor hold up a stop.
    pub(crate) fn options_without_token(&self, session: &Session) -> Options {
        let Ok(provider) = self.provider(&session.provider) else { return Options::default() };
        match provider.addresses() {
            Some(addresses) => addresses.without_token(&session.spec.options).unwrap_or_default(),
            None => session.spec.options.clone(),
        }
    }

    /// Fails if stopping the session could not end its work cleanly: a run's record is unreadable,
    /// or its Jupyter server was started by someone else and is unreachable.
    pub async fn check_can_leave(&self, id: &SessionId) -> Result<()> {
        self.check_runs_are_readable(id)?;
        let session = self.get(id)?;
        let is_ours_to_clear = session.ownership.is_borrowed() && !session.is_replaced();
        let Some(runtime) = session.runtime().filter(|_| is_ours_to_clear) else { return Ok(()) };
        jupyter::Client::new(&runtime.server).examine().await.map(drop).map_err(|error| {
            error.with_hint(
                "Our kernels and processes may still run there. Give colab_start the server's new \
                 `url` or `token`, or call colab_stop with force=true to leave them.",
            )
        })
    }
}
