from . import _browser


def authenticate_user() -> None:
    if not _browser.authorize("auth_user_ephemeral", None):
        raise RuntimeError("no user credentials reached this runtime")
