use colab_mcp_tests::http::{self, Response};
use colab_mcp_tests::{ACCOUNT, OTHER_ACCOUNT, StandIn};

use super::account::{Account, form, post_form, query_value, refresh, text};

// The example pair of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
const REDIRECT: &str = "http://localhost:9";

fn authorization_url(standin: &StandIn, changes: &[(&str, &str)]) -> String {
    let client = standin.oauth_client();
    let usual = [
        ("client_id", text(&client["installed"]["client_id"])),
        ("redirect_uri", REDIRECT),
        ("response_type", "code"),
        ("scope", "openid email"),
        ("state", "s1"),
        ("code_challenge", CHALLENGE),
        ("code_challenge_method", "S256"),
    ];
    let fields = usual.map(|field| *changes.iter().find(|new| new.0 == field.0).unwrap_or(&field));
    format!("{}/o/oauth2/auth?{}", standin.url(), form(&fields))
}

fn new_code(standin: &StandIn, changes: &[(&str, &str)]) -> String {
    let redirect = standin.consent(&authorization_url(standin, changes));
    assert!(redirect.starts_with(REDIRECT));
    assert_eq!(query_value(&redirect, "state"), "s1");
    query_value(&redirect, "code")
}

fn exchange(standin: &StandIn, code: &str, verifier: &str) -> Response {
    let client = &standin.oauth_client()["installed"];
    let fields = [
        ("grant_type", "authorization_code"),
        ("client_id", text(&client["client_id"])),
        ("client_secret", text(&client["client_secret"])),
        ("redirect_uri", REDIRECT),
        ("code", code),
        ("code_verifier", verifier),
    ];
    post_form(standin, "token", &fields)
}

#[test]
fn a_code_needs_its_verifier_and_works_once() {
    let standin = StandIn::start();
    let wrong = exchange(&standin, &new_code(&standin, &[]), "another");
    assert_eq!((wrong.status, text(&wrong.json()["error"])), (400, "invalid_grant"));

    standin.set_browser_account(Some(OTHER_ACCOUNT));
    let code = new_code(&standin, &[]);
    let tokens = exchange(&standin, &code, VERIFIER).json();
    assert_eq!(text(&tokens["id_token"]).split('.').count(), 3);
    let info =
        format!("{}/tokeninfo?access_token={}", standin.url(), text(&tokens["access_token"]));
    assert_eq!(http::get(&info).json()["email"], OTHER_ACCOUNT);
    assert_eq!(exchange(&standin, &code, VERIFIER).status, 400);

    let revoked = post_form(&standin, "revoke", &[("token", text(&tokens["refresh_token"]))]);
    assert_eq!(revoked.status, 200);
    assert_eq!(http::get(&info).status, 400);
}

#[test]
fn unsafe_authorization_requests_are_refused() {
    let standin = StandIn::start();
    for change in [
        ("redirect_uri", "urn:ietf:wg:oauth:2.0:oob"),
        ("redirect_uri", "https://sdk.cloud.google.com/applicationdefaultauthcode.html"),
        ("code_challenge_method", "plain"),
        ("code_challenge", ""),
        ("state", ""),
    ] {
        assert_eq!(http::get(&authorization_url(&standin, &[change])).status, 400, "{change:?}");
    }
    standin.set_browser_account(None);
    let redirect = standin.consent(&authorization_url(&standin, &[]));
    assert_eq!(query_value(&redirect, "error"), "access_denied");
}

#[test]
fn the_control_plane_needs_the_email_scope() {
    let standin = StandIn::start();
    for (scope, status) in [("openid", 401), ("openid email", 200)] {
        let tokens = exchange(&standin, &new_code(&standin, &[("scope", scope)]), VERIFIER).json();
        assert_eq!(Account::with_tokens(&standin, &tokens).get("assignments").status, status);
    }
}

#[test]
fn tokens_expire_and_are_revoked() {
    let standin = StandIn::start();
    let mut credentials = standin.credentials(ACCOUNT);
    let account = Account::with_tokens(&standin, &refresh(&standin, &credentials).json());
    assert_eq!(account.get("ccu-info").status, 200);
    standin.expire_access_tokens();
    assert_eq!(account.get("ccu-info").status, 401);

    standin.set_access_token_lifetime(0);
    let tokens = refresh(&standin, &credentials).json();
    assert_eq!(tokens["expires_in"], 0);
    assert_eq!(Account::with_tokens(&standin, &tokens).get("ccu-info").status, 401);
    assert_eq!(standin.refreshes(), 2);

    standin.revoke(ACCOUNT);
    let refused = refresh(&standin, &credentials);
    assert_eq!((refused.status, text(&refused.json()["error"])), (400, "invalid_grant"));
    credentials["client_secret"] = "changed".into();
    assert_eq!(refresh(&standin, &credentials).status, 401);
}
