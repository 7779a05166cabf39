"""The state that all requests share."""

from dataclasses import dataclass, field
from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends, Request

from dicom_node.config.settings import Settings
from dicom_node.web.core.forms import Notices
from dicom_node.web.core.throttle import Throttle
from storage.database import Database


@dataclass(frozen=True)
class Site:
    settings: Settings
    database: Database
    throttle: Throttle = field(default_factory=Throttle)
    # Passwords are hashed one at a time, so a flood of sign-ins takes one core and one thread.
    hashing: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))
    # Its own threads, so that a provider that hangs leaves the others to local accounts.
    calling_provider: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(8))
    # The repeating requests that were audited within the last minute.
    audited: Throttle = field(default_factory=lambda: Throttle(window_seconds=60))
    notices: Notices = field(default_factory=Notices)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


TheSite = Annotated[Site, Depends(_site)]
