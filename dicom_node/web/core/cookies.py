"""The site's cookies, and the CSRF token that is derived from a session."""

import hashlib
import hmac

from fastapi import Request, Response

SESSION = "session"
FLOW = "oidc"  # a sign-in that is under way at the provider


def _name(request: Request, purpose: str) -> str:
    # Browsers share cookies between the ports of a host, and two nodes may run on one.
    name = f"pancreas-{request.app.state.site.settings.web.port}-{purpose}"
    return f"__Host-{name}" if request.scope["scheme"] == "https" else name


def read(request: Request, purpose: str) -> str:
    return request.cookies.get(_name(request, purpose), "")


def write(
    request: Request, response: Response, purpose: str, value: str, seconds: int | None = None
) -> None:
    """With no `seconds`, it ends with the browser. Lax lets a link from the PACS open a page."""
    secure = request.scope["scheme"] == "https"
    response.set_cookie(
        _name(request, purpose), value, seconds, secure=secure, httponly=True, samesite="lax"
    )


def browser_of(user_name: str) -> str:
    """One cookie for each user, since workstations are shared."""
    return hashlib.sha256(user_name.encode()).hexdigest()[:12]


def csrf_token(request: Request) -> str:
    return hmac.new(read(request, SESSION).encode(), b"csrf", "sha256").hexdigest()
