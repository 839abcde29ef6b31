"""Colab's control plane, `/tun/m`."""

import re
import secrets
import time

from . import management, proxy
from .answers import Answer, guarded_json, page, require
from .handler import Handler
from .hardware import ACCELERATORS, ALWAYS_HIGH_MEMORY, VARIANTS, units_per_hour
from .machine import Machine
from .oauth import EMAIL_SCOPE, bearer
from .state import Assignment, State, now

NBH = re.compile(r"[0-9a-f]{8}(_[0-9a-f]{4}){3}_[0-9a-f]{12}\.{8}")
ASSIGNED = 4


async def allocate(
    state: State, account: str, nbh: str, accelerator: str, high_memory: bool
) -> Assignment:
    """Lists a new runtime at once, and returns when it has booted."""
    hardware = ACCELERATORS[accelerator]
    high_memory = high_memory or accelerator in ALWAYS_HIGH_MEMORY
    kind = "m" if accelerator == "NONE" else f"{hardware.variant}-{accelerator}".lower()
    endpoint = f"{kind}-{'hm' if high_memory else 's'}-{secrets.token_hex(6)}"
    machine = Machine(state.folder / f"v{len(state.assignments) + 1}", hardware)
    assignment = Assignment(endpoint, account, nbh, accelerator, high_memory, machine)
    state.assignments[endpoint] = assignment
    assignment.url = state.publish("runtimes", proxy.application(state, assignment))
    machine.management_address = management.serve(assignment)
    await machine.boot()
    assignment.active_at = now()
    return assignment


async def assign_get(call: Handler) -> Answer:
    account = _account(call)
    nbh, accelerator = _wanted(call)
    if existing := _by_nbh(call.state, account, nbh):
        return guarded_json(_describe(call.state, existing))
    variant = ACCELERATORS[accelerator].variant
    token = _new_xsrf_token(call.state, account)
    return guarded_json(
        {"acc": accelerator, "nbh": nbh, "p": False, "token": token, "variant": variant}
    )


async def assign_post(call: Handler) -> Answer:
    state, settings = call.state, call.state.settings
    account = _mutating_account(call)
    nbh, accelerator = _wanted(call)
    assignment = _by_nbh(state, account, nbh)
    if assignment is None:
        if settings.refusal is not None:
            return guarded_json({"outcome": settings.refusal, "sub": 2, "subTier": 1})
        require(accelerator in ("NONE", *settings.entitled), 400, "Bad Request")
        require(len(state.assigned_to(account)) < settings.max_runtimes, 412, "Precondition Failed")
        require(accelerator not in settings.out_of_stock, 503, "Service Unavailable")
        delivered = settings.delivered or accelerator
        assignment = await allocate(state, account, nbh, delivered, call.argument("shape") == "hm")
    extras = {"fit": 3600, "sub": 2, "subTier": 1, "outcome": ASSIGNED}
    return guarded_json({**_describe(state, assignment), **extras})


async def assignments(call: Handler) -> Answer:
    assigned = call.state.assigned_to(_account(call))
    return guarded_json({"assignments": [_describe(call.state, one) for one in assigned]})


async def xsrf_token_for(call: Handler, endpoint: str) -> Answer:
    account = _account(call)
    _owned(call.state, account, endpoint)
    return guarded_json({"token": _new_xsrf_token(call.state, account)})


async def unassign(call: Handler, endpoint: str) -> Answer:
    await _owned(call.state, _mutating_account(call), endpoint).end("released")
    return Answer(204)


async def keep_alive(call: Handler, endpoint: str) -> Answer:
    account = _account(call)
    require(
        call.request.headers.get("X-Colab-Tunnel") == "Google", 400, "X-Colab-Tunnel is missing"
    )
    _owned(call.state, account, endpoint).pings += 1
    return Answer(200)


async def ccu_info(call: Handler) -> Answer:
    settings = call.state.settings
    assigned = call.state.assigned_to(_account(call))

    def models(variant: str, entitled: bool) -> list[str]:
        names = (name for name, hardware in ACCELERATORS.items() if hardware.variant == variant)
        return [name for name in names if (name in settings.entitled) == entitled]

    rate = sum(units_per_hour(one.accelerator, one.high_memory) for one in assigned)
    refill = int(time.time()) + 86400
    return guarded_json(
        {
            "currentBalance": settings.balance,
            "consumptionRateHourly": round(rate, 2),
            "assignmentsCount": len(assigned),
            "eligibleGpus": models("GPU", True),
            "ineligibleGpus": models("GPU", False),
            "eligibleTpus": models("TPU", True),
            "ineligibleTpus": models("TPU", False),
            "freeCcuQuotaInfo": {"remainingTokens": "6000", "nextRefillTimestampSec": refill},
        }
    )


async def propagate(call: Handler, endpoint: str) -> Answer:
    assignment = _owned(call.state, _mutating_account(call), endpoint)
    kind, dry_run = call.argument("authtype"), call.argument("dryrun")
    require(kind in ("dfs_ephemeral", "auth_user_ephemeral"), 400, "authtype is unknown")
    require(call.argument("version") == "2", 400, "version is not 2")
    require(dry_run in ("true", "false"), 400, "dryrun is not true or false")
    if not assignment.consented:
        link = f"{call.state.url}/consent/{endpoint}"
        return guarded_json({"success": False, "unauthorized_redirect_uri": link})
    if dry_run == "false" and call.argument("propagate") == "true":
        assignment.propagated.append(kind)
        assignment.machine.receive_credentials(kind)
    return guarded_json({"success": True})


async def consent(call: Handler, endpoint: str) -> Answer:
    assignment = call.state.assignments.get(endpoint)
    if assignment is None or assignment.account != call.state.settings.browser_account:
        return page(400, "Bad Request")
    assignment.consented = True
    return page(200, "You may close this window.")


def _account(call: Handler) -> str:
    grant = call.state.grant_behind(bearer(call))
    call.state.refused_tokens["access"] += grant is None
    require(grant and EMAIL_SCOPE in grant.scopes, 401, "Unauthorized")
    assert grant
    require(call.argument("authuser") == "0", 400, "authuser is missing")
    require("X-Goog-User-Project" not in call.request.headers, 403, "USER_PROJECT_DENIED")
    return grant.account


def _mutating_account(call: Handler) -> str:
    headers = call.request.headers
    require("Content-Length" in headers or "Transfer-Encoding" in headers, 411, "Length Required")
    account = _account(call)
    holder = call.state.xsrf_tokens.get(headers.get("X-Goog-Colab-Token", ""))
    require(holder == account, 403, "X-Goog-Colab-Token is missing or wrong")
    return account


def _new_xsrf_token(state: State, account: str) -> str:
    token = state.new_token("xsrf-")
    state.xsrf_tokens[token] = account
    return token


def _wanted(call: Handler) -> tuple[str, str]:
    nbh, accelerator = call.argument("nbh"), call.argument("accelerator") or "NONE"
    require(NBH.fullmatch(nbh), 400, "nbh is malformed")
    require(accelerator in ACCELERATORS, 400, "accelerator is unknown")
    variant = call.argument("variant") or "DEFAULT"
    require(variant == ACCELERATORS[accelerator].variant, 400, "variant does not fit accelerator")
    require(call.argument("shape") in ("", "hm"), 400, "shape is unknown")
    return nbh, accelerator


def _by_nbh(state: State, account: str, nbh: str) -> Assignment | None:
    return next((one for one in state.assigned_to(account) if one.nbh == nbh), None)


def _owned(state: State, account: str, endpoint: str) -> Assignment:
    assignment = state.assignments.get(endpoint)
    require(assignment in state.assigned_to(account), 404, "Not Found")
    assert assignment
    return assignment


def _describe(state: State, assignment: Assignment) -> dict[str, object]:
    """An assignment as it is listed. Each mention mints a new proxy token."""
    token, seconds = state.new_token("proxy-"), state.settings.proxy_token_seconds
    assignment.tokens[token] = now() + seconds
    return {
        "endpoint": assignment.endpoint,
        "accelerator": assignment.accelerator,
        "variant": VARIANTS.index(ACCELERATORS[assignment.accelerator].variant),
        "machineShape": int(assignment.high_memory),
        "runtimeProxyInfo": {
            "token": token,
            "tokenExpiresInSeconds": seconds,
            "url": assignment.url,
        },
    }
