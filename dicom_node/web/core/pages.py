"""Rendering pages. Jinja escapes all text, and the templates never mark any as safe."""

from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dicom_node import NAME, __version__
from dicom_node.web.core import cookies
from dicom_node.web.core.auth import ADMINISTRATORS, API, EVERYONE, READERS
from dicom_node.web.core.forms import Notice, Refusal
from pipelines.catalogue import TITLES
from storage.tables.accounts import Role, User
from storage.tables.core import now

JSON = "application/json"
# Results store only an assessment's key. These are the keys that do not read as a title.
_ASSESSMENTS = {
    "t_class": "T class by size alone",
    "dpcg": "DPCG, by contact",
    "nccn": "NCCN, by contact",
}


class Link(NamedTuple):
    label: str
    path: str
    roles: frozenset[Role]


# A user's first link is their home page.
NAVIGATION = (
    Link("Worklist", "/worklist", READERS),
    Link("Overview", "/console", ADMINISTRATORS),
    Link("Studies", "/studies", ADMINISTRATORS),
    Link("Findings", "/findings", ADMINISTRATORS),
    Link("Errors", "/errors", ADMINISTRATORS),
    Link("Trends", "/trends", ADMINISTRATORS),
    Link("Audit", "/audit", ADMINISTRATORS),
    Link("Users", "/users", ADMINISTRATORS),
    Link("Account", "/account", EVERYONE),
)


def links_for(user: User) -> list[Link]:
    return [link for link in NAVIGATION if link.roles.intersection(user.roles)]


def _aware(moment: datetime | str) -> datetime:
    """A stored UTC time, or its ISO form from `storage.queries`."""
    return (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).replace(
        tzinfo=UTC
    )


def _local(moment: datetime | str | None) -> str:
    return f"{_aware(moment).astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _age(moment: datetime | str) -> str:
    return duration((_aware(now()) - _aware(moment)).total_seconds())


def _person(name: str) -> str:
    """DICOM's Family^Given^Middle, in each script that it has."""
    groups = (group.partition("^") for group in name.split("="))
    names = [
        ", ".join(filter(None, (family, " ".join(rest.replace("^", " ").split()))))
        for family, _, rest in groups
    ]
    return " = ".join(names).strip(" =") if "^" in name else name


def _day(text: str) -> str:
    return f"{text[:4]}-{text[4:6]}-{text[6:]}" if len(text) == 8 and text.isdigit() else text


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


_TEMPLATES = Environment(
    loader=PackageLoader("dicom_node.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"product": NAME, "release": __version__, "pipelines": TITLES}
_TEMPLATES.filters |= {
    "local": _local,
    "age": _age,
    "duration": duration,
    "person": _person,
    "day": _day,
    "sentence": _sentence,
    "assessment": lambda key: _ASSESSMENTS.get(key) or key.replace("_", " ").capitalize(),
    "words": lambda name: name.replace("_", " "),
}


def page(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    user: User | None = getattr(request.state, "user", None)

    def query(**changes: object) -> str:
        """This page's query with changes, for a link."""
        merged = {**request.query_params, **changes}
        return "?" + urlencode({key: value for key, value in merged.items() if value})

    html = _TEMPLATES.get_template(template).render(
        user=user,
        links=links_for(user) if user else [],
        path=request.scope["path"],
        csrf_token=cookies.csrf_token(request),
        zone=datetime.now().astimezone().tzname(),
        query=query,
        banner=lambda: request.app.state.banner.lines_for(user) if user else [],
        notice=request.app.state.site.notices.take(request, user.id) if user else None,
        **{"refusal": getattr(request.state, "refusal", Refusal())} | values,
    )
    return HTMLResponse(html, status)


def redirect(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def done(request: Request, path: str, notice: Notice) -> Response:
    """Redirect after an action, so that a reload does not repeat it. The page says what it did."""
    request.app.state.site.notices.leave(request, path, notice)
    return redirect(quote(path))


def problem(request: Request, status: int, message: str, field: str = "") -> Response:
    if request.scope["path"].startswith(API) or request.headers.get("accept") == JSON:
        return JSONResponse({"detail": message} | ({"field": field} if field else {}), status)
    return page(request, "problem.html", status, title=HTTPStatus(status).phrase, message=message)
