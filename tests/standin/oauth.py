"""Google's OAuth endpoints, for installed applications."""

import base64
import hashlib
import json
import secrets
import time
from urllib.parse import unquote_plus, urlencode, urlsplit

from .answers import Answer, Refused, plain_json, require
from .handler import Handler
from .state import TOKEN_MARK, Consent, Grant, State, now

EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
PROFILE_SCOPE = "https://www.googleapis.com/auth/userinfo.profile"
COLAB_SCOPE = "https://www.googleapis.com/auth/colaboratory"
ALIASES = {"email": EMAIL_SCOPE, "profile": PROFILE_SCOPE}
# Google's page that shows a code to paste. It is compared, never visited.
CODE_PAGE = "https://sdk.cloud.google.com/applicationdefaultauthcode.html"
CLIENTS = {"desktop": "desktop.apps.example.test", "cli": "cli.apps.example.test"}
CLIENT_SECRET = f"client-{TOKEN_MARK}"


def client_file(state: State, kind: str) -> dict[str, object]:
    return {
        "installed": {
            "client_id": CLIENTS[kind],
            "client_secret": CLIENT_SECRET,
            "auth_uri": f"{state.url}/o/oauth2/auth",
            "token_uri": f"{state.url}/token",
            "redirect_uris": ["http://localhost"],
        }
    }


def authorized_user(state: State, account: str) -> dict[str, object]:
    grant = Grant(account, CLIENTS["cli"], ["openid", EMAIL_SCOPE, PROFILE_SCOPE, COLAB_SCOPE])
    return {
        "type": "authorized_user",
        "client_id": grant.client_id,
        "client_secret": CLIENT_SECRET,
        "refresh_token": _new_refresh_token(state, grant),
        "token_uri": f"{state.url}/token",
        "scopes": grant.scopes,
    }


async def authorize(call: Handler) -> Answer:
    client_id, redirect_uri = call.argument("client_id"), call.argument("redirect_uri")
    require(client_id in CLIENTS.values(), 401, "invalid_client")
    target = urlsplit(redirect_uri)
    loopback = target.scheme == "http" and target.hostname in ("localhost", "127.0.0.1", "::1")
    code_page = redirect_uri == CODE_PAGE and client_id == CLIENTS["cli"]
    require(loopback or code_page, 400, "redirect_uri_mismatch")
    require(call.argument("response_type") == "code", 400, "unsupported_response_type")
    # Google only recommends PKCE and state. Here a client that omits them fails.
    for name in ("scope", "state", "code_challenge"):
        require(call.argument(name), 400, f"invalid_request: {name} is missing")
    require(call.argument("code_challenge_method") == "S256", 400, "invalid_request: not S256")

    query = {"state": call.argument("state")}
    if account := call.state.settings.browser_account:
        scopes = [ALIASES.get(scope, scope) for scope in call.argument("scope").split()]
        query |= {"code": f"4/{secrets.token_urlsafe(24)}", "scope": " ".join(scopes)}
        grant = Grant(account, client_id, scopes)
        consent = Consent(grant, redirect_uri, call.argument("code_challenge"))
        call.state.codes[query["code"]] = consent
    else:
        query["error"] = "access_denied"
    location = target._replace(path=target.path or "/", query=urlencode(query)).geturl()
    return Answer(302, headers=[("Location", location)])


async def token(call: Handler) -> Answer:
    state = call.state
    client_id = _authenticate_client(call)
    extra = {}
    match call.argument("grant_type"):
        case "authorization_code":
            grant = _redeem_code(call, client_id)
            extra["refresh_token"] = _new_refresh_token(state, grant)
        case "refresh_token":
            found = state.refresh_tokens.get(call.argument("refresh_token"))
            if found is None or found.revoked:
                raise _error(400, "invalid_grant", "Token has been expired or revoked.")
            if found.client_id != client_id:
                raise _error(401, "unauthorized_client", "Unauthorized")
            grant = found
            state.refreshes += 1
        case _:
            raise _error(400, "unsupported_grant_type", "Invalid grant_type.")

    seconds = state.settings.access_token_seconds
    access_token = state.new_token("ya29.")
    state.access_tokens[access_token] = (grant, now() + seconds)
    if {"openid", EMAIL_SCOPE, PROFILE_SCOPE} & set(grant.scopes):
        extra["id_token"] = _new_id_token(state, grant)
    basics = {"access_token": access_token, "token_type": "Bearer", "expires_in": seconds}
    return plain_json({**basics, "scope": " ".join(grant.scopes), **extra})


async def token_info(call: Handler) -> Answer:
    access_token = call.argument("access_token") or bearer(call)
    grant = call.state.grant_behind(access_token)
    if grant is None:
        raise _error(400, "invalid_token", "Invalid Value")
    left = int(call.state.access_tokens[access_token][1] - now())
    # This endpoint gives numbers as text.
    return plain_json({**_claims(grant), "scope": " ".join(grant.scopes), "expires_in": str(left)})


async def revoke(call: Handler) -> Answer:
    given = call.argument("token")
    grant = call.state.refresh_tokens.get(given) or call.state.grant_behind(given)
    if grant is None or grant.revoked:
        raise _error(400, "invalid_token", "Token expired or revoked")
    grant.revoked = True
    return plain_json({})


def bearer(call: Handler) -> str:
    scheme, _, value = call.request.headers.get("Authorization", "").partition(" ")
    return value if scheme == "Bearer" else ""


def _authenticate_client(call: Handler) -> str:
    client_id, secret = call.argument("client_id"), call.argument("client_secret")
    scheme, _, value = call.request.headers.get("Authorization", "").partition(" ")
    if scheme == "Basic":
        client_id, secret = map(unquote_plus, base64.b64decode(value).decode().split(":", 1))
    if client_id not in CLIENTS.values() or secret != CLIENT_SECRET:
        raise _error(401, "invalid_client", "Unauthorized")
    return client_id


def _redeem_code(call: Handler, client_id: str) -> Grant:
    consent = call.state.codes.pop(call.argument("code"), None)
    if consent is None or consent.grant.client_id != client_id:
        raise _error(400, "invalid_grant", "Malformed auth code.")
    if consent.redirect_uri != call.argument("redirect_uri"):
        raise _error(400, "redirect_uri_mismatch", "Bad Request")
    if consent.challenge != _encode(
        hashlib.sha256(call.argument("code_verifier").encode()).digest()
    ):
        raise _error(400, "invalid_grant", "Invalid code verifier.")
    return consent.grant


def _new_refresh_token(state: State, grant: Grant) -> str:
    refresh_token = state.new_token("1//")
    state.refresh_tokens[refresh_token] = grant
    return refresh_token


def _claims(grant: Grant) -> dict[str, object]:
    subject = int(hashlib.sha256(grant.account.encode()).hexdigest(), 16) % 10**20
    email = {"email": grant.account} if EMAIL_SCOPE in grant.scopes else {}
    return {"aud": grant.client_id, "azp": grant.client_id, "sub": f"1{subject:020}", **email}


def _new_id_token(state: State, grant: Grant) -> str:
    issued = int(time.time())
    claims = {"iss": state.url, "iat": issued, "exp": issued + 3600, **_claims(grant)}
    parts = [_encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims)]
    return state.new_token(f"{'.'.join(parts)}.sig")


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _error(status: int, code: str, description: str) -> Refused:
    return Refused(plain_json({"error": code, "error_description": description}, status))
