//! Compares what we track with what a provider lists.

use base::{Error, Result};
use providers::{Owner, Runtime};
use store::Session;

use crate::Sessions;

pub struct Survey {
    pub owner: Owner,
    /// Each tracked session, with why its presence is unknown if it is.
    pub sessions: Vec<(Session, Option<Error>)>,
    /// Listed, and certainly not ours.
    pub orphans: Vec<Runtime>,
}

impl Sessions {
    pub async fn survey(&self, provider_name: &str) -> Result<Survey> {
        let provider = self.provider(provider_name)?;
        let mut before = self.tracked()?;
        before.retain(|session| session.provider == provider_name);
        let listing = provider.list().await?;
        let compared = before.into_iter().map(|session| match self.compare(&session, &listing) {
            Ok(session) => (session, None),
            Err(error) => (session, Some(error)),
        });
        let sessions = compared.collect();

        // A runtime is listed before its start has recorded it. An intent becomes
        // a session's runtime in one step, so reading in this order misses neither.
        let mut ours = Vec::new();
        for intent in self.store.read(|tables| tables.intents())? {
            if intent.provider == provider_name {
                let found = provider.find(&intent.key, &intent.request).await?;
                ours.extend(found.map(|runtime| runtime.endpoint));
            }
        }
        for session in self.tracked()? {
            ours.extend(session.endpoint().map(str::to_owned).or(session.wish.attach));
        }
        let mut orphans = listing.runtimes;
        orphans.retain(|runtime| !ours.contains(&runtime.endpoint));
        Ok(Survey { owner: listing.owner, sessions, orphans })
    }
}
