"""Checking passwords, with rate limits against guessing."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from anyio import to_thread
from fastapi import HTTPException, Request

from dicom_node.accounts import users
from dicom_node.web.core import cookies
from dicom_node.web.core.auth import address_of
from dicom_node.web.core.site import Site
from dicom_node.web.core.throttle import WINDOW_MINUTES
from pipelines.errors import InputError
from storage import credentials
from storage.tables.accounts import CredentialKind, User

T = TypeVar("T")

# Wrong passwords in the throttle's window.
MAX_PER_CLIENT, MAX_PER_NAME, MAX_PER_ADDRESS = 5, 20, 100


async def _hashing(site: Site, function: Callable[..., T], *arguments: object) -> T:
    """Run a function that hashes a password, one at a time and off the event loop."""
    return await to_thread.run_sync(function, *arguments, limiter=site.hashing)


def _limits(request: Request, site: Site, name: str) -> tuple[User | None, dict[Hashable, int]]:
    with site.database.read() as session:
        user = users.find(session, name)
        secret = cookies.read(request, cookies.browser_of(name))
        browser = credentials.find(session, CredentialKind.BROWSER, secret)
    # A browser that this user has signed in from has its own count, so nobody can lock them out.
    if user and browser and browser.user_id == user.id:
        return user, {("browser", browser.id): MAX_PER_CLIENT}
    address = address_of(request)
    return user, {
        ("both", name, address): MAX_PER_CLIENT,
        ("name", name): MAX_PER_NAME,
        ("address", address): MAX_PER_ADDRESS,
    }


async def check(request: Request, site: Site, name: str, password: str) -> tuple[User | None, bool]:
    """The user of that name, if any, and whether the password is theirs."""
    user, limits = await to_thread.run_sync(_limits, request, site, users.plain_name(name))
    attempt = site.throttle.admit(limits)
    if attempt is None:
        raise HTTPException(
            429,
            f"too many wrong passwords; wait {WINDOW_MINUTES} minutes, "
            "or ask an administrator for a new link",
            {"Retry-After": str(WINDOW_MINUTES * 60)},
        )
    if matches := await _hashing(site, users.password_matches, user, password):
        site.throttle.refund(attempt)
    return user, matches


async def hash_new(site: Site, password: str, again: str) -> str:
    if password != again:
        raise InputError("the two passwords differ", field="again")
    return await _hashing(site, users.hash_password, password)
