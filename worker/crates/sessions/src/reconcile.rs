//! Compares what we track with what a provider lists.

use base::{Error, Result};
use model::{Owner, Runtime, Session};

use crate::Sessions;

pub struct Reconciliation {
    pub owner: Owner,
    /// Each tracked session, with an error if we could not tell whether its runtime exists.
    pub sessions: Vec<(Session, Option<Error>)>,
    /// Runtimes that the provider lists and that certainly belong to none of our sessions.
    pub orphans: Vec<Runtime>,
}

impl Sessions {
    pub async fn reconcile(&self, provider_name: &str) -> Result<Reconciliation> {
        let provider = self.provider(provider_name)?;
        let mut before = self.tracked()?;
        before.retain(|session| session.provider == provider_name);
        let listing = provider.list().await?;
        let compared = before.into_iter().map(|session| match self.compare(&session, &listing) {
            Ok(session) => (session, None),
            Err(error) => (session, Some(error)),
        });
        let sessions = compared.collect();

        // The provider lists a new runtime before its session records it. A stored request (intent)
        // becomes a session's runtime atomically, so reading intents before sessions misses
        // neither.
        let intents = self.store.read(|tables| tables.intents())?;
        let mut orphans = listing.runtimes;
        for record in self.unreadable()? {
            orphans.retain(|runtime| !record.may_own(&runtime.endpoint));
        }
        self.drop_tracked(&mut orphans)?;
        for intent in intents.iter().filter(|intent| intent.provider == provider_name) {
            if !orphans.is_empty()
                && let Some(ours) = provider.find(&intent.key, &intent.request).await?
            {
                orphans.retain(|runtime| runtime.endpoint != ours.endpoint);
            }
        }
        Ok(Reconciliation { owner: listing.owner, sessions, orphans })
    }

    fn drop_tracked(&self, runtimes: &mut Vec<Runtime>) -> Result<()> {
        for session in self.tracked()? {
            let endpoint = session.endpoint().or(session.spec.attach.as_deref());
            runtimes.retain(|runtime| Some(runtime.endpoint.as_str()) != endpoint);
        }
        Ok(())
    }
}
