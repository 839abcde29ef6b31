use std::collections::BTreeMap;

use base::{Error, Result};
use futures_util::future::try_join_all;
use model::Session;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::render;
use crate::render::{Reply, add};
use crate::tools::call::within_time;
use crate::tools::{Call, Effect, Tool};

/// List the tracked sessions. `active` says whether the provider still lists each; null means
/// that it could not be asked.
#[derive(Deserialize, JsonSchema)]
pub struct Sessions {}

impl Tool for Sessions {
    const NAME: &str = "colab_sessions";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: &Call) -> Result<Reply> {
        let sessions = &call.sessions;
        let mut listings = BTreeMap::new();
        let mut views = Vec::new();
        for session in sessions.tracked()? {
            if !listings.contains_key(&session.provider) {
                let listing =
                    within_time(async { sessions.provider(&session.provider)?.list().await });
                listings.insert(session.provider.clone(), listing.await);
            }
            let listing = listings[&session.provider].as_ref().map_err(Error::clone);
            let compared = listing.and_then(|listing| sessions.compare(&session, listing));
            views.push(describe(call, session, compared));
        }
        let mut views = try_join_all(views).await?;
        let unreadable = sessions.unreadable()?;
        views.extend(
            unreadable.iter().filter(|it| it.is_session()).map(render::unreadable::session),
        );
        Ok(Reply::new(views.into()))
    }
}

async fn describe(call: &Call, session: Session, compared: Result<Session>) -> Result<Value> {
    let mut view = render::session::full(call, compared.as_ref().unwrap_or(&session))?;
    let active = match compared {
        Err(error) => Err(error),
        Ok(session) => match session.runtime().filter(|_| !session.is_gone()) {
            // A borrowed server is always listed while we use it, so ask the server itself.
            Some(runtime) if session.ownership.is_borrowed() => {
                within_time(jupyter::Client::new(&runtime.server).examine()).await.map(|_| true)
            }
            listed => Ok(listed.is_some()),
        },
    };
    view["active"] = json!(active.as_ref().ok());
    add(&mut view, json!({"active_error": active.err()}));
    Ok(view)
}
