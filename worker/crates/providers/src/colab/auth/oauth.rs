//! Google's OAuth endpoints, through the `oauth2` crate and our HTTP client.

use std::pin::Pin;
use std::time::Duration;

use base::{Code, Error, Result, Secret};
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointNotSet, EndpointSet, ExtraTokenFields, HttpRequest, HttpResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardRevocableToken,
    StandardTokenResponse, TokenResponse, TokenUrl,
};
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use url::Url;

use super::client::Client;
use super::source::Source;
use crate::colab::web::{self, Failure};

pub const SERVER: &str = "Google's sign-in service";
const COLAB_SCOPE: &str = "https://www.googleapis.com/auth/colaboratory";
/// Colab answers 401 to a token that lacks the email scope.
const SCOPES: [&str; 4] = [
    "openid",
    "https://www.googleapis.com/auth/userinfo.email",
    "https://www.googleapis.com/auth/userinfo.profile",
    COLAB_SCOPE,
];
/// The token lifetime to assume if Google gives none. A 401 triggers a refresh anyway.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);

pub struct Tokens {
    pub access: Secret,
    pub lifetime: Duration,
    pub refresh: Option<Secret>,
    pub id: Option<Secret>,
}

/// An OAuth consent request, with what is needed to exchange the resulting code for tokens.
pub struct Authorization {
    pub link: Url,
    pub state: String,
    redirect: RedirectUrl,
    verifier: PkceCodeVerifier,
}

impl Authorization {
    pub fn new(client: &Client, redirect: Url) -> Self {
        let redirect = RedirectUrl::from_url(redirect);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (link, state) = configure(client)
            .set_redirect_uri(redirect.clone())
            .authorize_url(CsrfToken::new_random)
            .add_scopes(SCOPES.map(|scope| Scope::new(scope.to_owned())))
            .set_pkce_challenge(challenge)
            // Without both of these parameters, Google gives a returning user no refresh token.
            .add_extra_param("access_type", "offline")
            .add_extra_param("prompt", "consent")
            .url();
        Self { link, state: state.into_secret(), redirect, verifier }
    }

    pub async fn redeem(self, client: &Client, code: &Secret) -> Result<Tokens> {
        let answer = configure(client)
            .set_redirect_uri(self.redirect)
            .exchange_code(AuthorizationCode::new(code.expose().to_owned()))
            .set_pkce_verifier(self.verifier)
            .request_async(&Transport)
            .await;
        let answer = answer.map_err(|cause| {
            explain(cause, |refusal| {
                Error::new(Code::SignInFailed, format!("Google refused the code: {refusal}"))
            })
        })?;
        // The consent page lets a person untick single permissions.
        if answer
            .scopes()
            .is_some_and(|granted| !granted.iter().any(|scope| **scope == COLAB_SCOPE))
        {
            return Err(Error::new(Code::SignInFailed, "access to Colab was not granted")
                .with_hint("Run `colab-mcp auth` again, and tick Colab on the consent page."));
        }
        Ok(tokens(&answer))
    }
}

pub async fn refresh(source: &Source) -> Result<Tokens> {
    let token = RefreshToken::new(source.grant.refresh_token.expose().to_owned());
    let client = configure(&source.grant.client);
    let answer = client.exchange_refresh_token(&token).request_async(&Transport).await;
    answer.map(|answer| tokens(&answer)).map_err(|cause| {
        explain(cause, |refusal| {
            let code = match refusal.error().as_ref() {
                "invalid_grant"
                | "invalid_client"
                | "unauthorized_client"
                | "deleted_client"
                | "disabled_client" => Code::SignInRevoked,
                _ => Code::SignInFailed,
            };
            let path = source.path.display();
            source
                .origin
                .error(code, format!("Google no longer accepts the sign-in in {path}: {refusal}"))
        })
    })
}

#[derive(Debug, Serialize, Deserialize)]
struct Identity {
    id_token: Option<Secret>,
}

impl ExtraTokenFields for Identity {}

type Answer = StandardTokenResponse<Identity, BasicTokenType>;
type Configured<Auth = EndpointSet, Token = EndpointSet> = oauth2::Client<
    BasicErrorResponse,
    Answer,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    Auth,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    Token,
>;

fn configure(client: &Client) -> Configured {
    let configured = Configured::new(ClientId::new(client.client_id.clone()))
        .set_auth_type(AuthType::RequestBody)
        .set_auth_uri(AuthUrl::from_url(client.auth_uri.clone()))
        .set_token_uri(TokenUrl::from_url(client.token_uri.clone()));
    match &client.client_secret {
        Some(secret) => configured.set_client_secret(ClientSecret::new(secret.expose().to_owned())),
        None => configured,
    }
}

fn tokens(answer: &Answer) -> Tokens {
    Tokens {
        access: Secret::new(answer.access_token().secret()),
        lifetime: answer.expires_in().unwrap_or(ASSUMED_LIFETIME),
        refresh: answer.refresh_token().map(|token| Secret::pinned(token.secret())),
        id: answer.extra_fields().id_token.clone(),
    }
}

/// Converts a failed token request to an error. Only a refusal from Google in OAuth's own format
/// shows that the sign-in is bad.
fn explain(
    cause: RequestTokenError<Error, BasicErrorResponse>,
    refused: impl FnOnce(BasicErrorResponse) -> Error,
) -> Error {
    match cause {
        RequestTokenError::ServerResponse(refusal) => refused(refusal),
        RequestTokenError::Request(error) => error,
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
            let message = format!("{SERVER} answered with neither a token nor an OAuth error");
            Error::new(Code::ProviderReplyInvalid, message)
        }
    }
}

struct Transport;

impl<'c> AsyncHttpClient<'c> for Transport {
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(post(request))
    }
}

async fn post(request: HttpRequest) -> Result<HttpResponse> {
    let url = Url::parse(&request.uri().to_string()).map_err(Error::internal)?;
    let client = base::http::client(&url)?;
    let send = || {
        let post = client.post(url.clone()).headers(request.headers().clone());
        web::send(post.body(request.body().clone()), web::REQUEST_TIMEOUT)
    };
    let reply = match send().await {
        // Retry once, since a pooled connection may have gone stale since the last refresh.
        Err(Failure::Broken(_)) => send().await,
        first => first,
    };
    let reply = reply.map_err(|failure| failure.error(SERVER))?;
    match reply.status {
        StatusCode::OK => _ = reply.json::<serde::de::IgnoredAny>(SERVER)?,
        StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => {}
        _ => return Err(reply.error(SERVER)),
    }
    let mut response = HttpResponse::new(reply.body);
    *response.status_mut() = reply.status;
    Ok(response)
}
