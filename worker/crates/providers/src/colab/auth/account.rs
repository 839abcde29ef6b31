//! Identifies the Google account that a sign-in belongs to.
//!
//! A runtime counts as gone only if it is missing from the list of the account that allocated it.
//! So two accounts must never share an id, and a sign-in must always keep its id.

use base::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use model::Owner;
use reqwest::StatusCode;
use serde::Deserialize;

use super::oauth::{SERVER, Tokens};
use super::source::Grant;
use crate::colab::web;

#[derive(Default, Deserialize)]
struct Claims {
    sub: Option<String>,
    email: Option<String>,
}

pub async fn identify(grant: &Grant, tokens: &Tokens) -> Result<Owner> {
    let claims = match tokens.id.as_ref().and_then(|token| claims_in(token.expose())) {
        Some(claims) => claims,
        None => ask(grant, tokens).await?,
    };
    Ok(owner(claims, grant))
}

/// Reads an ID token's claims. Its signature is not checked, as it came straight from the token
/// endpoint.
fn claims_in(id_token: &str) -> Option<Claims> {
    let payload = URL_SAFE_NO_PAD.decode(id_token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&payload).ok().filter(|claims: &Claims| claims.sub.is_some())
}

/// Asks Google's `tokeninfo` whose token this is. A temporary failure is an error, since falling
/// back to another kind of id would change the account's id.
async fn ask(grant: &Grant, tokens: &Tokens) -> Result<Claims> {
    let url = grant.client.token_uri.join("tokeninfo").map_err(base::Error::internal)?;
    let request =
        base::http::client(&url)?.post(url).form(&[("access_token", tokens.access.expose())]);
    let reply =
        web::send(request, web::REQUEST_TIMEOUT).await.map_err(|cause| cause.error(SERVER))?;
    match reply.status {
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => Ok(Claims::default()),
        _ => reply.json(SERVER),
    }
}

fn owner(claims: Claims, grant: &Grant) -> Owner {
    let [sub, email] =
        [claims.sub, claims.email].map(|claim| claim.filter(|text| !text.is_empty()));
    let id = match (sub, &email) {
        (Some(sub), _) => format!("google:{sub}"),
        (None, Some(email)) => format!("email:{}", email.to_lowercase()),
        // Fall back on a hash of the refresh token, which belongs to one account. The account's
        // next sign-in gets another id, but at worst that leaves an ended runtime still tracked.
        (None, None) => format!("sign-in:{}", grant.fingerprint()),
    };
    Owner { id, label: email.unwrap_or_else(|| "an unnamed Google account".to_owned()) }
}

#[cfg(test)]
mod tests {
    use base::Secret;
    use serde_json::json;

    use super::super::client::Client;
    use super::*;

    fn id(claims: serde_json::Value, refresh_token: &str) -> String {
        let client = Client::parse(&json!({"client_id": "id"})).unwrap();
        let grant = Grant { client, refresh_token: Secret::new(refresh_token) };
        owner(serde_json::from_value(claims).unwrap(), &grant).id
    }

    #[test]
    fn an_account_keeps_its_id_across_sign_ins_and_addresses() {
        let before = id(json!({"sub": "1", "email": "old@example.com"}), "one");
        assert_eq!(before, id(json!({"sub": "1", "email": "new@example.com"}), "two"));
        assert_ne!(before, id(json!({"sub": "2", "email": "old@example.com"}), "one"));
    }

    #[test]
    fn unnamed_accounts_never_compare_equal() {
        for claims in [json!({}), json!({"sub": "", "email": ""})] {
            assert_ne!(id(claims.clone(), "one"), id(claims.clone(), "two"));
            assert_eq!(id(claims.clone(), "one"), id(claims, "one"));
        }
    }

    #[test]
    fn claims_are_read_from_an_id_token_and_not_from_rubbish() {
        let token = format!("head.{}.signature", URL_SAFE_NO_PAD.encode(r#"{"sub":"7"}"#));
        assert_eq!(claims_in(&token).unwrap().sub.as_deref(), Some("7"));
        assert!(["", "a.b", "a.e30.c"].map(claims_in).iter().all(Option::is_none));
    }
}
