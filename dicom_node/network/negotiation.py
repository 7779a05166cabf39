"""Association negotiation: which requestors and presentation contexts are accepted."""

import ipaddress
import socket
from collections.abc import Container, Mapping
from typing import Any

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from dicom_node.config.peers import Peer
from dicom_node.series.files import IMAGE_CLASSES, LOSSLESS_SYNTAXES, LOSSY_SYNTAXES

VERIFICATION, COMMITMENT = UID("1.2.840.10008.1.1"), UID("1.2.840.10008.1.20.1")
UNCOMPRESSED = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]


class HostUnresolved(Exception):
    """A peer's host name does not resolve just now, so the rejection is transient."""


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def rejection_reason(
    peers: list[Peer], ae_title: str, address: str, certificate: Mapping[str, Any] | None
) -> str | None:
    """Why this requestor is rejected. With no peers the node is on loopback, and accepts any.

    `certificate` is the one that TLS verified; None on the plain port.
    """
    if not peers:
        return None
    peer = next((peer for peer in peers if ae_title and peer.ae_title == ae_title), None)
    if peer is None:
        return f"unknown sender: no peer has the AE title {ae_title!r}"
    if certificate is None and peer.tls:
        return f"peer {peer.name} has tls: true, but called the plain port and not node.tls_port"
    if certificate is not None and not is_issued_to(certificate, peer.host):
        return f"its certificate is trusted, but does not name {peer.host}, peer {peer.name}'s host"
    try:
        known = {_address(str(entry[4][0])) for entry in socket.getaddrinfo(peer.host, None)}
    except OSError as error:
        raise HostUnresolved(
            f"the host {peer.host} of peer {peer.name} cannot be resolved: {error.strerror}"
        ) from error
    return None if _address(address) in known else f"peer {peer.name} is configured at {peer.host}"


def is_issued_to(certificate: Mapping[str, Any], host: str) -> bool:
    """A hospital's CA also signs its workstations, so a certificate must name the peer's host."""
    names = certificate.get("subjectAltName", ())
    try:
        address = _address(host)
    except ValueError:
        subject = (pair for part in certificate.get("subject", ()) for pair in part)
        hosts = [name for kind, name in names if kind == "DNS"]
        hosts = hosts or [name for kind, name in subject if kind == "commonName"]
        spellings = (host.lower(), f"*.{host.lower().partition('.')[2]}")
        return any(name.lower() in spellings for name in hosts)
    return any(kind == "IP Address" and _address(name.strip()) == address for kind, name in names)


def is_storage(class_uid: UID) -> bool:
    """Private and unknown classes are taken for storage, so that a forwarded study goes through."""
    service = uid_to_service_class(class_uid)
    return service is ServiceClass or issubclass(service, StorageServiceClass)


def select_contexts(
    proposed: list[PresentationContext], services: Container[UID]
) -> list[PresentationContext]:
    """Cut each proposal down to the one syntax we want, and return the contexts to support.

    That is the sender's first choice among those we decode, but never a lossy one beside a
    lossless one: the sender could then compress for us. `services` are the SOP classes that the
    node provides beside storage.
    """
    supported: dict[UID, list[UID]] = {}
    for context in proposed:
        sop_class, offered = context.abstract_syntax, context.transfer_syntax
        if sop_class is None or not (sop_class in services or is_storage(sop_class)):
            continue
        if sop_class in services and sop_class != VERIFICATION:  # C-ECHO has no data set to decode
            offered = [syntax for syntax in offered if syntax in UNCOMPRESSED]
        elif sop_class in IMAGE_CLASSES:
            offered = [
                s for group in (LOSSLESS_SYNTAXES, LOSSY_SYNTAXES) for s in offered if s in group
            ]
        if offered:
            context.transfer_syntax = [offered[0]]
            supported.setdefault(sop_class, []).append(offered[0])
    contexts = {uid: build_context(uid, list(map(str, s))) for uid, s in supported.items()}
    if COMMITMENT in contexts:  # an archive asks for the SCP's role, though some forget to
        contexts[COMMITMENT].scu_role = contexts[COMMITMENT].scp_role = True
    return list(contexts.values())
