"""What follows a form: a notice on the page that it redirects to, or the form again, refused."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fastapi import Request, Response

from dicom_node.web.core import cookies
from pipelines.errors import InputError


class Notice(NamedTuple):
    text: str
    tone: str = "good"
    link: str = ""  # to be copied, not followed


class Notices:
    """Each user's last one, for one view of one page. In memory alone, since a link is a secret."""

    def __init__(self) -> None:
        self._waiting: dict[int, tuple[str, str, Notice]] = {}

    def leave(self, request: Request, path: str, notice: Notice) -> None:
        self._waiting[request.state.user.id] = cookies.csrf_token(request), path, notice

    def take(self, request: Request, user_id: int) -> Notice | None:
        match self._waiting.get(user_id):
            case session, path, notice:
                if (session, path) == (cookies.csrf_token(request), request.scope["path"]):
                    self._waiting.pop(user_id, None)
                    return notice
        return None


@dataclass
class Refusal:
    """A page shows its message once: beside the field that it is about, or else at the top."""

    error: InputError | None = None

    def about(self, field: str) -> str:
        return self.rest() if self.error and self.error.field == field else ""

    def rest(self) -> str:
        error, self.error = self.error, None
        return str(error or "")


def if_refused(request: Request, show_form: Callable[[], Response]) -> None:
    """If the route goes on to raise an `InputError`, the answer is this page, with that error."""
    request.state.show_form = show_form


def refused_form(request: Request, error: InputError) -> Response | None:
    show_form: Callable[[], Response] | None = getattr(request.state, "show_form", None)
    if show_form is None:
        return None
    request.state.refusal = Refusal(error)
    response = show_form()
    response.status_code = 400
    return response
