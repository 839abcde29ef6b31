//! Google access tokens, cached in a private file for each sign-in. One task refreshes a token
//! before it expires; other tasks and processes keep using the old one, or wait if it is invalid.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use base::lock::FileLock;
use base::time::{self, Timestamp};
use base::{Code, Error, Result, Secret, Settings, files, locked};
use model::Owner;
use serde::{Deserialize, Serialize};

use super::oauth::{self, Tokens};
use super::source::{self, Source};
use super::{account, choice};
use crate::records;

const EARLY: Duration = Duration::from_secs(300);
/// After an early refresh fails, the old token is used for this long before the next try.
const RESPITE: Duration = Duration::from_secs(30);
/// How long to wait for the refresh lock: longer than one refresh can take, but shorter than
/// several hanging refreshes in a row.
const LOCK_LIMIT: Duration = Duration::from_secs(50);

/// Tokens that could not be saved because the disk was full, keyed by the file that each belongs
/// in.
static UNSAVED: Mutex<BTreeMap<PathBuf, Cached>> = Mutex::new(BTreeMap::new());

/// An access token, with the account that it belongs to and the sign-in that it came from.
#[derive(Clone, Debug)]
pub struct Bearer {
    pub token: Secret,
    pub owner: Owner,
    pub source: Source,
}

#[derive(Clone, Serialize, Deserialize)]
struct Cached {
    token: Secret,
    owner: Owner,
    refresh_at: Timestamp,
    expires_at: Timestamp,
}

impl Bearer {
    /// An access token for the Google account that the user has chosen.
    pub async fn current(settings: &Settings) -> Result<Self> {
        Self::of_chosen_account(settings, false).await
    }

    /// An access token from this sign-in, whether or not it belongs to the user's chosen account.
    pub async fn of(settings: &Settings, source: Source) -> Result<Self> {
        Self::obtain(settings, source, None).await
    }

    /// Another token of the same sign-in, after a server has rejected this one.
    pub async fn replace(&self, settings: &Settings) -> Result<Self> {
        Self::obtain(settings, self.source.clone(), Some(&self.token)).await
    }

    /// Like `current`, but always asks Google whether the sign-in is still valid.
    pub async fn verified(settings: &Settings) -> Result<Self> {
        Self::of_chosen_account(settings, true).await
    }

    /// A token from the first sign-in that belongs to the chosen account. If no account has been
    /// chosen yet, the first sign-in's account becomes the choice.
    async fn of_chosen_account(settings: &Settings, must_verify: bool) -> Result<Self> {
        let chosen = choice::chosen(settings)?;
        let mut refusal = None;
        for source in source::all(settings) {
            let bearer = match source {
                Ok(source) if must_verify => Self::refreshed(settings, source).await,
                Ok(source) => Self::of(settings, source).await,
                Err(error) => Err(error),
            };
            let bearer = match bearer {
                // This failed sign-in may belong to another account, so keep looking for one that
                // belongs to the chosen account.
                Err(error) if chosen.is_some() && !crate::was_not_reached(&error) => {
                    refusal.get_or_insert(error);
                    continue;
                }
                bearer => bearer?,
            };
            let Some(chosen) = &chosen else {
                return match choice::choose(settings, &bearer.owner) {
                    // Ignore a full disk when saving the choice, as releasing a runtime must still
                    // work. The next request tries the write again.
                    Err(error) if !error.is_disk_full() => Err(error),
                    _ => Ok(bearer),
                };
            };
            if chosen.id == bearer.owner.id {
                return Ok(bearer);
            }
            refusal.get_or_insert_with(|| choice::changed(chosen, &bearer.owner, &bearer.source));
        }
        Err(refusal.unwrap_or_else(|| source::none_found(settings)))
    }

    /// Gets a new access token from Google, which proves that the sign-in is still valid.
    pub async fn refreshed(settings: &Settings, source: Source) -> Result<Self> {
        let known = Cache::of(settings, &source).read();
        Self::obtain(settings, source, known.as_ref().map(|cached| &cached.token)).await
    }

    async fn obtain(
        settings: &Settings,
        source: Source,
        rejected: Option<&Secret>,
    ) -> Result<Self> {
        let Cached { token, owner, .. } = Cache::of(settings, &source).get(rejected).await?;
        Ok(Self { token, owner, source })
    }
}

/// Keeps the token that came with a new sign-in.
pub fn keep(settings: &Settings, source: &Source, tokens: Tokens, owner: Owner) -> Result<()> {
    Cache::of(settings, source).write(&Cached::new(tokens, owner, time::now()))
}

/// Deletes every access token.
pub fn discard_all(settings: &Settings) -> Result<()> {
    files::remove_folder(&folder(settings))
}

fn folder(settings: &Settings) -> PathBuf {
    settings.state_dir.join("google").join("access")
}

struct Cache<'a> {
    source: &'a Source,
    path: PathBuf,
    lock: PathBuf,
}

impl<'a> Cache<'a> {
    fn of(settings: &Settings, source: &'a Source) -> Self {
        let path = folder(settings).join(source.grant.fingerprint()).with_extension("json");
        Self { source, path, lock: settings.lock_path("google-refresh") }
    }

    async fn get(&self, rejected: Option<&Secret>) -> Result<Cached> {
        let works =
            |cached: &Cached| time::now() < cached.expires_at && Some(&cached.token) != rejected;
        let is_fresh = |cached: &Cached| works(cached) && time::now() < cached.refresh_at;
        let _lock = match self.read() {
            Some(cached) if is_fresh(&cached) => return Ok(cached),
            Some(cached) if works(&cached) => match FileLock::try_exclusive(&self.lock)? {
                Some(lock) => lock,
                None => return Ok(cached),
            },
            _ => self.wait_for_lock().await?,
        };
        let old = match self.read() {
            Some(cached) if is_fresh(&cached) => return Ok(cached),
            old => old,
        };
        match (self.refresh(old.as_ref().map(|old| &old.owner)).await, old) {
            (Ok(new), _) => self.write(&new).map(|()| new),
            (Err(error), Some(old)) if error.code() == Code::SignInRevoked => {
                self.write(&Cached { expires_at: Timestamp::UNIX_EPOCH, ..old }).and(Err(error))
            }
            (Err(error), Some(old)) if works(&old) => {
                tracing::warn!(%error, "cannot refresh the access token; the old one still serves");
                let old = Cached { refresh_at: time::from_now(RESPITE), ..old };
                self.write(&old).map(|()| old)
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn wait_for_lock(&self) -> Result<FileLock> {
        tokio::time::timeout(LOCK_LIMIT, FileLock::exclusive(&self.lock)).await.map_err(|_| {
            let message = format!("another process is still waiting for {}", oauth::SERVER);
            Error::new(Code::ProviderUnreachable, message)
        })?
    }

    async fn refresh(&self, known: Option<&Owner>) -> Result<Cached> {
        let asked_at = time::now();
        let tokens = oauth::refresh(self.source).await?;
        let owner = match known {
            Some(owner) => owner.clone(),
            None => account::identify(&self.source.grant, &tokens).await?,
        };
        Ok(Cached::new(tokens, owner, asked_at))
    }

    /// Reads the cached token. A damaged file is ignored, as that costs only a refresh.
    fn read(&self) -> Option<Cached> {
        let unsaved = locked(&UNSAVED).get(&self.path).cloned();
        let saved: Option<Cached> = records::read(&self.path).ok().flatten();
        // Use the newer token: another process may have saved one since our write failed.
        saved.into_iter().chain(unsaved).max_by_key(|cached| cached.refresh_at)
    }

    fn write(&self, cached: &Cached) -> Result<()> {
        match records::write(&self.path, cached) {
            // Keep the token in memory: releasing a runtime needs one, and must work on a full
            // disk.
            Err(error) if error.is_disk_full() => {
                locked(&UNSAVED).insert(self.path.clone(), cached.clone());
                Ok(())
            }
            written => {
                locked(&UNSAVED).remove(&self.path);
                written
            }
        }
    }
}

impl Cached {
    fn new(tokens: Tokens, owner: Owner, asked_at: Timestamp) -> Self {
        let after = |wait| asked_at.checked_add(wait).unwrap_or(Timestamp::MAX);
        let (refresh_at, expires_at) =
            (after(untried_for(tokens.lifetime)), after(tokens.lifetime));
        Self { token: tokens.access, owner, refresh_at, expires_at }
    }
}

/// How long a new token is used before it is refreshed. A short-lived one gets
/// half its life, or every request would refresh it.
fn untried_for(lifetime: Duration) -> Duration {
    lifetime - EARLY.min(lifetime / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_refreshed_five_minutes_early_or_halfway() {
        let seconds = |lifetime| untried_for(Duration::from_secs(lifetime)).as_secs();
        assert_eq!([3600, 600, 60, 0].map(seconds), [3300, 300, 30, 0]);
    }
}
