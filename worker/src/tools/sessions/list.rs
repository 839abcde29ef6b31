use std::collections::BTreeMap;

use base::{Error, Result};
use futures_util::future::try_join_all;
use model::Session;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::Reply;
use crate::tools::call::within_time;
use crate::tools::{Call, Effect, Tool};

/// List this server's sessions. `active` says whether the provider still lists a session's runtime;
/// null means that it could not be asked.
#[derive(Deserialize, JsonSchema)]
pub struct Sessions {}

/// One item in the list of sessions.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(untagged)]
pub enum Listed {
    Tracked {
        #[serde(flatten)]
        session: Box<render::session::Full>,
        /// Whether the provider lists the session's runtime. Null if the provider could not be
        /// asked.
        #[serialize_always]
        active: Option<bool>,
        active_error: Option<Error>,
    },
    Unreadable(render::unreadable::Session),
}

impl Tool for Sessions {
    const NAME: &str = "colab_sessions";
    const EFFECT: Effect = Effect::Reads;
    type Output = Vec<Listed>;

    async fn call(self, call: &Call) -> Result<Reply<Vec<Listed>>> {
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
        for record in unreadable.iter().filter(|it| it.is_session()) {
            views.push(Listed::Unreadable(render::unreadable::session(record)));
        }
        Ok(Reply::new(views))
    }
}

async fn describe(call: &Call, session: Session, compared: Result<Session>) -> Result<Listed> {
    let session = Box::new(render::session::full(call, compared.as_ref().unwrap_or(&session))?);
    let active = match compared {
        Err(error) => Err(error),
        Ok(session) => match session.runtime().filter(|_| !session.is_gone()) {
            // A user's own Jupyter server (a borrowed runtime) is listed for as long as a session
            // uses it, even if it is down, so ask the server itself.
            Some(runtime) if session.ownership.is_borrowed() => {
                within_time(jupyter::Client::new(&runtime.server).examine()).await.map(|_| true)
            }
            listed => Ok(listed.is_some()),
        },
    };
    Ok(Listed::Tracked {
        session,
        active: active.as_ref().ok().copied(),
        active_error: active.err(),
    })
}
