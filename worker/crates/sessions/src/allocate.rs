//! Gets a session its runtime. Each step is stored before it acts, so that any
//! holder of the lifecycle lock can take over from one that died.

use std::time::Duration;

use base::{Backoff, Code, Error, Result, time};
use model::{Hardware, Intent, Phase, Refusal, Runtime, Session};
use providers::{AllocateError, Provider};
use store::Durability;

use crate::Sessions;

/// How long after an unanswered allocation request the provider may still create the runtime.
pub const UNANSWERED_FOR: Duration = Duration::from_secs(600);
/// An unanswered allocation request is repeated with the same idempotency key: once immediately,
/// and then after these pauses.
const ASK_AGAIN: Backoff =
    Backoff::new(Duration::from_millis(1500), Duration::from_secs(25)).growing_by(4.0);

impl Sessions {
    /// Takes the session from `Allocating` to `Connecting`, trying each kind of hardware in its
    /// spec in turn. Dropping the future leaves the request stored as an [`Intent`], which
    /// [`Sessions::resolve_intent`] follows up.
    pub async fn allocate(&self, mut session: Session) -> Result<()> {
        let provider = self.provider(&session.provider)?;
        if let Some(endpoint) = &session.spec.attach {
            return self.attach(&session, provider.as_ref(), endpoint).await;
        }
        loop {
            let Some(hardware) = session.spec.hardware.get(session.start.refusals.len()).cloned()
            else {
                return Err(Error::new(Code::NoStock, "all the hardware asked for was refused")
                    .with("refusals", &session.start.refusals));
            };
            let Some(error) = self.ask_for(&session, provider.as_ref(), &hardware).await? else {
                return Ok(());
            };
            let accelerator = hardware.accelerator.name().to_owned();
            session = self.update(&session.id, Durability::Synced, |session| {
                session.start.refusals.push(Refusal { accelerator, code: error.code() });
            })?;
            // Colab also answers "too many" when only this kind of machine is used up.
            let another_may_do = matches!(
                error.code(),
                Code::NotEntitled | Code::NoStock | Code::QuotaSpent | Code::TooManyRuntimes
            );
            if !another_may_do || session.start.refusals.len() == session.spec.hardware.len() {
                return Err(match session.start.refusals.len() {
                    1 => error,
                    _ => error.with("refusals", &session.start.refusals),
                });
            }
        }
    }

    /// Whether the session's request is waiting in its provider's queue, so that
    /// [`Sessions::allocate`] would only wait for it and not request another runtime.
    pub async fn is_queued(&self, session: &Session) -> Result<bool> {
        let hardware = session.spec.hardware.get(session.start.refusals.len());
        let intents = self.store.read(|tables| tables.intents())?;
        let is_current =
            |it: &&Intent| it.session_id == session.id && Some(&it.request.hardware) == hardware;
        let provider = self.provider(&session.provider)?;
        let Some(queue) = provider.queue() else { return Ok(false) };
        match intents.iter().find(is_current) {
            Some(intent) if queue.has_request(&intent.key).await? => Ok(true),
            // Return an error, not `false`, so that the caller pauses before it asks again.
            Some(_) => Err(Error::new(Code::AllocationUnknown, "the request is not in the queue")),
            None => Ok(false),
        }
    }

    /// Withdraws a request from its provider's queue. Returns false if the provider has no queue.
    pub(crate) async fn withdraw(&self, intent: &Intent) -> Result<bool> {
        let provider = self.provider(&intent.provider)?;
        let Some(queue) = provider.queue() else { return Ok(false) };
        self.check_owner(&intent.provider, &intent.owner).await?;
        queue.withdraw(&intent.key).await?;
        self.store.write(Durability::Lazy, |tables| tables.delete(intent))?;
        Ok(true)
    }

    /// Asks the provider for one kind of hardware. Returns its refusal, or `None` on success.
    async fn ask_for(
        &self,
        session: &Session,
        provider: &dyn Provider,
        hardware: &Hardware,
    ) -> Result<Option<Error>> {
        let report = |step: &str| {
            let _ = self.update(&session.id, Durability::Lazy, |it| it.step = step.to_owned());
        };
        let mut pauses = std::iter::once(Duration::ZERO).chain(ASK_AGAIN.pauses(3));
        loop {
            // Recheck the account: under another one, the same key would create a second runtime.
            self.check_owner(&session.provider, &session.account).await?;
            let intent = self.intend(session, hardware)?;
            let found = match provider.allocate(&intent.key, &intent.request, &report).await {
                Ok(runtime) => runtime,
                Err(AllocateError::Refused(error)) if intent.asks == 1 => {
                    self.store.write(Durability::Lazy, |tables| tables.delete(&intent))?;
                    return Ok(Some(error));
                }
                // The provider was not reached, so an earlier request may still have succeeded.
                Err(AllocateError::Refused(error))
                    if provider.queue().is_some() && providers::was_not_reached(&error) =>
                {
                    return Err(unknown(&error));
                }
                // The cause of the refusal may be a runtime that an earlier request created.
                Err(AllocateError::Refused(error)) => {
                    match provider.find(&intent.key, &intent.request).await {
                        Ok(Some(runtime)) => runtime,
                        _ => return Ok(Some(error)),
                    }
                }
                Err(AllocateError::Unanswered(error)) => {
                    let error = unknown(&error);
                    report(&format!("{}; asking again", error.message()));
                    tokio::time::sleep(pauses.next().ok_or(error)?).await;
                    continue;
                }
            };
            return self.adopt(&intent, found).map(|()| None);
        }
    }

    /// Stores an intent: the record that the provider is about to be asked for a runtime. It reuses
    /// the idempotency key of this session's earlier request for the same hardware, if there is
    /// one.
    fn intend(&self, session: &Session, hardware: &Hardware) -> Result<Intent> {
        self.store.write(Durability::Synced, |tables| {
            tables.update(&session.id, |session: &mut Session| {
                session.step = format!("asking {} for {hardware}", session.provider);
            })?;
            let mut intents = tables.intents()?.into_iter();
            let same =
                |it: &Intent| it.session_id == session.id && it.request.hardware == *hardware;
            if let Some(earlier) = intents.find(same) {
                return tables.update(earlier.key.as_str(), |intent: &mut Intent| {
                    intent.asks += 1;
                    intent.asked_at = time::now();
                });
            }
            let intent = Intent {
                key: base::random_id(),
                session_id: session.id.clone(),
                provider: session.provider.clone(),
                owner: session.account.clone(),
                request: session.spec.request(&session.name, &session.project, hardware),
                asked_at: time::now(),
                asks: 1,
            };
            tables.insert(&intent).map(|()| intent)
        })
    }

    /// Gives the runtime to the intent's session and deletes the intent. Both happen in one
    /// transaction, so that the runtime is never without a record.
    fn adopt(&self, intent: &Intent, runtime: Runtime) -> Result<()> {
        let rate = self.provider(&intent.provider)?.units_per_hour(&runtime.hardware);
        self.store.write(Durability::Synced, |tables| {
            tables.update(&intent.session_id, |session: &mut Session| {
                session.receive_runtime(runtime, rate)
            })?;
            tables.delete(intent)
        })
    }

    async fn attach(
        &self,
        session: &Session,
        provider: &dyn Provider,
        endpoint: &str,
    ) -> Result<()> {
        let mut listed = provider.list().await?.runtimes.into_iter();
        let Some(runtime) = listed.find(|runtime| runtime.endpoint == endpoint) else {
            let message = format!("the account has no runtime with endpoint `{endpoint}`");
            return Err(Error::new(Code::AssignmentGone, message)
                .with_hint("colab_capacity lists the runtimes that can be attached."));
        };
        if let Some(asked) =
            session.spec.hardware.iter().find(|it| !it.is_met_by(&runtime.hardware))
        {
            let message =
                format!("{asked} was asked for, but `{endpoint}` is {}", runtime.hardware);
            return Err(Error::invalid(message).with_hint("Leave out `gpu` and `high_memory`."));
        }
        let rate = provider.units_per_hour(&runtime.hardware);
        self.store.write(Durability::Synced, |tables| {
            let mut tracked = tables.sessions()?.into_iter();
            if let Some(other) = tracked.find(|other| other.endpoint() == Some(endpoint)) {
                let message = format!("`{endpoint}` is already session `{}`", other.name);
                return Err(Error::new(Code::SessionExists, message));
            }
            tables
                .update(&session.id, |session: &mut Session| session.receive_runtime(runtime, rate))
                .map(drop)
        })
    }

    /// Checks whether an unanswered allocation request created a runtime, without requesting one. A
    /// runtime that is found goes to its session if that still needs it, and is otherwise released.
    /// The caller holds the session's lifecycle lock.
    pub async fn resolve_intent(&self, key: &str) -> Result<()> {
        let Some(intent) = self.store.read(|tables| tables.get::<Intent>(key))? else {
            return Ok(());
        };
        // Check expiry before the lookup, so that the last lookup comes after `UNANSWERED_FOR`.
        let expired = time::since(intent.asked_at) > UNANSWERED_FOR;
        self.check_owner(&intent.provider, &intent.owner).await?;
        let provider = self.provider(&intent.provider)?;
        let session = self.get(&intent.session_id)?;
        let is_wanted = session.runtime().is_none() && session.phase() != Phase::Ended;
        if !is_wanted && self.withdraw(&intent).await? {
            return Ok(());
        }
        match provider.find(key, &intent.request).await? {
            Some(runtime) => {
                if is_wanted {
                    return self.adopt(&intent, runtime);
                }
                tracing::info!(endpoint = runtime.endpoint, "releasing a runtime that came late");
                self.release_endpoint(&intent.provider, &intent.owner, &runtime.endpoint).await?;
            }
            None if !expired => return Ok(()),
            None => {
                if let Some(queue) = provider.queue()
                    && queue.has_request(key).await?
                {
                    return Ok(());
                }
            }
        }
        self.store.write(Durability::Lazy, |tables| tables.delete(&intent))
    }
}

fn unknown(cause: &Error) -> Error {
    Error::new(Code::AllocationUnknown, format!("no answer to the request: {}", cause.message()))
}
