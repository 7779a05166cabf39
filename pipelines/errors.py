"""The error that is shown to people as it stands."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InputError(Exception):
    """Something the user supplied cannot be used; the message says what, where and why."""

    def __init__(self, message: str, *, field: str = "") -> None:
        """A form shows the message beside the `field` of that name."""
        super().__init__(message)
        self.field = field


def in_brief(error: Any) -> str:
    """A library's error on one line; for pydantic's, the first few fields and their faults."""
    if not hasattr(error, "errors"):
        return " ".join(str(error).split())[:300]
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".replace("Value error, ", "").lstrip(
            ": "
        )
        for fault in error.errors()[:3]
    )


@contextmanager
def as_input_error(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Errors of these kinds become an `InputError` that says `what` is wrong, then their cause."""
    try:
        yield
    except kinds as error:
        raise InputError(f"{what}: {in_brief(error)}") from error
