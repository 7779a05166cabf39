"""Whether this installation can work. Nothing here changes it."""

import errno
import os
import socket
from collections.abc import Callable, Iterator
from functools import partial

from sqlalchemy.exc import DBAPIError

from dicom_node.config.addresses import is_loopback
from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.network import mllp
from dicom_node.network.connectivity import try_peer
from dicom_node.network.errors import SendError
from dicom_node.network.tls import server_context
from dicom_node.runtime.database import connect
from dicom_node.web.listening import check_certificate
from pipelines.errors import InputError
from storage.database import REVISION, SchemaError
from storage.spool import Spool


def run_checks(settings: Settings) -> Iterator[tuple[str, bool, str]]:
    checks: dict[str, Callable[[Settings], str]] = {
        "config": _config,
        "database": _database,
        "disk": _disk,
        "port": _port,
        **({"tls": _tls} if settings.node.tls_port or any(p.tls for p in settings.peers) else {}),
        "web": _web,
        **({"oidc": _oidc} if settings.oidc else {}),
        "device": _device,
        "models": _models,
        **{f"peer {peer.name}": partial(try_peer, peer=peer) for peer in settings.peers},
    }
    if hl7 := settings.hl7:
        checks["hl7"] = lambda _: mllp.probe(hl7, settings.tls)
    for name, check in checks.items():
        try:
            yield name, True, check(settings)
        except (InputError, SendError, OSError, DBAPIError, SchemaError) as error:
            yield name, False, str(getattr(error, "orig", error))


def _config(settings: Settings) -> str:
    callers = [peer for peer in settings.peers if peer.host]
    remote = [peer.name for peer in callers if not is_loopback(peer.host)]
    if is_loopback(settings.node.host) and remote and len(remote) == len(callers):
        raise InputError(
            f"node.host is {settings.node.host}, which {remote[0]} cannot reach; use 0.0.0.0"
        )
    return (
        f"{len(settings.peers)} peer(s)"
        if settings.peers
        else "no peers: loopback only, results are kept"
    )


def _database(settings: Settings) -> str:
    if settings.database_url is None and not settings.sqlite_file.exists():
        return f"{settings.sqlite_file} will be created"
    database = connect(settings)
    revision = database.usable_revision()
    url = database.engine.url.set(query={}).render_as_string()  # either part may hold a password
    if revision not in (None, REVISION):
        return f"{url}, format {revision}, which `serve` will migrate to {REVISION}"
    return f"{url}, format {revision or 'not yet set up'}"


def _disk(settings: Settings) -> str:
    nearest = next(
        path for path in (settings.data_dir, *settings.data_dir.parents) if path.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest} is not a folder that this user may write to")
    room = Spool(nearest).room(settings.node.min_free_gb)
    if room.is_low:
        raise InputError(
            f"only {room.free_gb:.1f} GB free for {settings.data_dir}; images are refused below "
            f"node.min_free_gb, {settings.node.min_free_gb:g}"
        )
    return f"{room.free_gb:.0f} GB free for {settings.data_dir}"


def _port(settings: Settings) -> str:
    return _listening(settings, settings.node.host, settings.node.port)


def _tls(settings: Settings) -> str:
    server_context(settings.tls)
    usable = f"{settings.tls.certificate} and its key are usable"
    if port := settings.node.tls_port:
        return f"{usable}; {_listening(settings, settings.node.host, port)}"
    if callers := [peer.name for peer in settings.peers if peer.tls and _calls(settings, peer)]:
        raise InputError(
            f"peer {callers[0]} has tls: true, so its images and commitment reports are refused "
            "on node.port; set node.tls_port"
        )
    return usable


def _calls(settings: Settings, peer: Peer) -> bool:
    """As all do but those that only get another's results, or are only fetched from by C-GET."""
    if peer.commitment or peer.retrieve:
        return peer.commitment or peer.retrieve == "move"
    return bool(peer.results_to) or all(peer.name not in p.results_to for p in settings.peers)


def _web(settings: Settings) -> str:
    web = settings.web
    check_certificate(web)
    return f"{_listening(settings, web.host, web.port)}; the pages are at {web.address}"


def _oidc(settings: Settings) -> str:
    from dicom_node.accounts.oidc import OidcClient

    assert settings.oidc is not None
    return OidcClient(settings.oidc, settings.web).check()


def _listening(settings: Settings, host: str, port: int) -> str:
    try:
        family = socket.getaddrinfo(host, port)[0][0]
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        if not Spool(settings.data_dir).is_in_use():
            raise InputError(f"port {port} is already in use by another program") from error
        return f"{host}:{port} is held by the running node"
    return f"{host}:{port} is free"


def _device(settings: Settings) -> str:
    from dicom_node.models.cache import compute_for

    return str(compute_for(settings))


def _models(settings: Settings) -> str:
    from dicom_node.models.cache import load_all

    return load_all(settings)
