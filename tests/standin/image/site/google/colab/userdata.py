from . import _browser


class SecretNotFoundError(Exception):
    pass


class NotebookAccessError(Exception):
    pass


class TimeoutException(Exception):
    pass


def get(key: str) -> str:
    try:
        data = _browser.ask("GetSecret", {"key": key}, 10)
    except TimeoutError:
        data = None
    if not data:
        raise TimeoutException(f"no answer came for secret {key}")
    if not data.get("exists"):
        raise SecretNotFoundError(f"secret {key} does not exist")
    if not data.get("access"):
        raise NotebookAccessError(f"this notebook may not read secret {key}")
    return str(data.get("payload", ""))
