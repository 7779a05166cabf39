"""Which peers belong to one hospital, and so mean one patient by one ID."""

from collections.abc import Collection
from itertools import combinations, product

from dicom_node.config.settings import Settings


class PeerGroups:
    """Derived from where results go. Two PACSs that copy theirs to one archive stay apart."""

    def __init__(self, settings: Settings) -> None:
        title_of = {peer.name: peer.ae_title or peer.name for peer in settings.peers}
        receivers = {
            peer.ae_title: {title_of[name] for name in settings.destinations({peer.ae_title})}
            for peer in settings.peers
            if peer.ae_title
        }
        self._own_receivers = {title for title, own in receivers.items() if title in own}
        # An archive that takes copies from two separate PACSs holds the patients of both.
        shared = {
            title
            for one, other in combinations(self._own_receivers, 2)
            if one not in receivers[other] and other not in receivers[one]
            for title in receivers[one] & receivers[other]
        }
        self._receivers = {title: own - shared for title, own in receivers.items()}

    def connects(self, senders: Collection[str], others: Collection[str]) -> bool:
        """Whether any two of these AE titles are of one group."""
        return any(self._are_joined(*pair) for pair in product(senders, others))

    def _are_joined(self, one: str, other: str) -> bool:
        ours, theirs = (self._receivers.get(title, set()) for title in (one, other))
        if one == other or one in theirs or other in ours:
            return True
        # Such as two scanners, or a scanner and the long-term store, that report to one PACS.
        both_report_elsewhere = not {one, other} & self._own_receivers
        return both_report_elsewhere and bool(ours & theirs) and (ours <= theirs or theirs <= ours)
