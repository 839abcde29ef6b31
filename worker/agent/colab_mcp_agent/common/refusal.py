"""The one exception that reaches the worker as an error with a code."""

from __future__ import annotations


class RefusalError(Exception):
    """The operation was not carried out."""

    def __init__(self, code: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.body = {"code": code, "message": message, **details}


def io_failed(error: OSError) -> RefusalError:
    return RefusalError("runtime_io_failed", f"on the runtime: {error}")
