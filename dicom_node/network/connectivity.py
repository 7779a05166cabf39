"""Testing the connection to a peer, with each protocol that the node uses for it."""

from contextlib import suppress

from pydicom.uid import UID, KeyObjectSelectionDocumentStorage

from dicom_node.config.peers import KINDS, Peer
from dicom_node.config.settings import Settings
from dicom_node.network import stow
from dicom_node.network.errors import SopClassRejected
from dicom_node.network.negotiation import COMMITMENT, UNCOMPRESSED
from dicom_node.network.scu.association import associated
from dicom_node.network.scu.storage import echo

MAX_SECONDS = 15  # someone is waiting for the answer


def try_peer(settings: Settings, peer: Peer) -> str:
    """What worked, in words, or `SendError`. Nothing is stored."""
    peer = peer.model_copy(update={"timeout_seconds": min(peer.timeout_seconds, MAX_SECONDS)})
    worked = []
    if peer.port:
        echo(settings.node.ae_title, peer, settings.tls)
        how = " over TLS" if peer.tls else ""
        worked.append(f"{peer.ae_title} at {peer.host}:{peer.port} answers C-ECHO{how}")
    is_destination = peer.name in settings.destinations({p.ae_title for p in settings.peers})
    kinds = peer.objects if is_destination and not peer.dicomweb else ()
    if kinds or peer.commitment:
        _negotiate(settings, peer, kinds)
    if peer.commitment:
        worked.append("it offers storage commitment")
    if peer.dicomweb:
        worked.append(stow.probe(peer.dicomweb, peer.timeout_seconds))
    return "; ".join(worked) or "only sends, so it was not called"


def _negotiate(settings: Settings, peer: Peer, kinds: tuple[str, ...]) -> None:
    """Many archives answer C-ECHO, yet take no segmentation until they are set up for it."""
    classes = [KINDS[kind] for kind in kinds] + ([COMMITMENT] if peer.commitment else [])
    notes = [KeyObjectSelectionDocumentStorage] if kinds and peer.send_rejections else []
    contexts, accepted = [(uid, UNCOMPRESSED) for uid in (*classes, *notes)], set()
    with (
        suppress(SopClassRejected),
        associated(settings.node.ae_title, settings.tls, peer, contexts) as association,
    ):
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
    if rejected := [
        f"{kind} ({UID(KINDS[kind]).name})" for kind in kinds if KINDS[kind] not in accepted
    ]:
        raise SopClassRejected(
            f"{peer.ae_title} does not take {' or '.join(rejected)}; allow that there, or leave it "
            "out of objects"
        )
    if not accepted.issuperset(notes):
        raise SopClassRejected(
            f"{peer.ae_title} does not take rejection notes ({notes[0].name}); allow that there, "
            "or set send_rejections: false"
        )
    if peer.commitment and COMMITMENT not in accepted:
        raise SopClassRejected(f"{peer.ae_title} does not offer storage commitment")
