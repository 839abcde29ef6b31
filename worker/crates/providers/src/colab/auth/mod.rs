//! Signing in to Google, and the access tokens that a sign-in gives.
//!
//! Nothing here prompts or prints: the caller handles the terminal.

mod access;
mod account;
mod choice;
mod client;
mod file;
mod oauth;
mod redirect;
mod source;

use std::path::{Path, PathBuf};
use std::time::Duration;

use base::{Code, Error, Result, Settings};
use model::Owner;
use url::Url;

pub(crate) use self::access::Bearer;
use self::client::Client;
use self::oauth::Authorization;
use self::redirect::Listener;
use self::source::Grant;
pub use self::source::Origin;
use crate::colab::settings::{AuthMode, ColabSettings};

const CONSENT_LIMIT: Duration = Duration::from_secs(15 * 60);

/// A sign-in that waits for a person's consent.
pub struct SignIn {
    client: Client,
    client_file: PathBuf,
    listener: Listener,
    authorization: Authorization,
}

impl SignIn {
    pub async fn begin(settings: &Settings) -> Result<Self> {
        let (client, client_file) = Client::find(settings)?;
        let (listener, redirect) = Listener::bind().await?;
        let authorization = Authorization::new(&client, redirect);
        Ok(Self { client, client_file, listener, authorization })
    }

    /// The URL of Google's consent page, for the person to open.
    pub fn link(&self) -> &Url {
        &self.authorization.link
    }

    pub fn client_file(&self) -> &Path {
        &self.client_file
    }

    /// Waits for the browser's redirect or a pasted line, whichever comes first, and saves the
    /// sign-in. A failure leaves any previous sign-in unchanged.
    pub async fn finish(
        self,
        settings: &Settings,
        pasted: impl Future<Output = String>,
    ) -> Result<Account> {
        let state = &self.authorization.state;
        let code = tokio::select! {
            code = self.listener.code(state) => code?,
            line = pasted => redirect::pasted(&line, state)?,
            () = tokio::time::sleep(CONSENT_LIMIT) => {
                let minutes = CONSENT_LIMIT.as_secs() / 60;
                return Err(Error::new(Code::SignInFailed, format!("no consent came in {minutes} minutes")));
            }
        };
        let mut tokens = self.authorization.redeem(&self.client, &code).await?;
        let refresh_token = tokens.refresh.take();
        let refresh_token = refresh_token
            .ok_or_else(|| Error::new(Code::SignInFailed, "Google gave no refresh token"))?;
        let grant = Grant { client: self.client, refresh_token };
        let owner = account::identify(&grant, &tokens).await?;
        let source = source::save(settings, &grant)?;
        choice::choose_by_default(settings, &owner)?;
        access::keep(settings, &source, tokens, owner.clone())?;
        Ok(Account { owner, origin: source.origin, file: source.path })
    }
}

/// Who is signed in, and through which file.
#[derive(Clone, Debug)]
pub struct Account {
    pub owner: Owner,
    pub origin: Origin,
    pub file: PathBuf,
}

/// The signed-in account, after checking with Google that the sign-in is still valid.
pub async fn status(settings: &Settings) -> Result<Account> {
    let Bearer { owner, source, .. } = Bearer::verified(settings).await?;
    Ok(Account { owner, origin: source.origin, file: source.path })
}

/// Makes the account of the highest-precedence sign-in the chosen one, for `colab-mcp auth accept`.
pub async fn accept(settings: &Settings) -> Result<Account> {
    let Bearer { owner, source, .. } =
        Bearer::refreshed(settings, source::first(settings)?).await?;
    choice::choose(settings, &owner)?;
    Ok(Account { owner, origin: source.origin, file: source.path })
}

/// Whether there are Google credentials to try. It asks no server.
pub fn signed_in(settings: &Settings) -> bool {
    source::first(settings).is_ok()
}

/// The name of any setting that selects a sign-in in place of the one that `colab-mcp auth` saves.
pub fn overriding_setting(settings: &Settings) -> Option<&'static str> {
    let colab: &ColabSettings = settings.section();
    match (&colab.credentials, colab.auth) {
        (Some(_), _) => Some("COLAB_MCP_CREDENTIALS"),
        (None, AuthMode::Adc) => Some("COLAB_MCP_AUTH=adc"),
        (None, AuthMode::Oauth2) => None,
    }
}

/// Deletes our saved sign-in and stops using other programs' sign-ins. Returns the paths of those
/// programs' files, which are left untouched.
///
/// Nothing is revoked at Google: that would end every sign-in made with the
/// same OAuth client, other programs' included.
pub fn sign_out(settings: &Settings) -> Result<Vec<PathBuf>> {
    let theirs = source::forget(settings)?;
    choice::forget_default(settings)?;
    access::discard_all(settings)?;
    Ok(theirs.into_iter().map(|source| source.path).collect())
}
