"""Who a study's images say that the patient is."""

import re
from collections.abc import Collection
from itertools import combinations
from typing import NamedTuple

# What stands for "not known" on the images of many patients, as `Identity.plain` spells it.
_PLACEHOLDER = re.compile(
    r"( ?(anon(ym(ous|i[sz]ed|e)?)?|unknown|unbekannt|inconnu|none|no ?name|no ?id|patient|n/a))*"
    r"[\W0_]*|doe (john|jane)|(john|jane) doe",
    re.IGNORECASE,
)
_NO_BIRTH_DATES = {"00000000", "00010101", "18000101", "18581117", "18991230", "19000101"}


def is_placeholder(id_or_name: str) -> bool:
    """An empty one is too."""
    return bool(_PLACEHOLDER.fullmatch(id_or_name))


class Identity(NamedTuple):
    patient_id: str
    issuer: str
    patient_name: str
    birth_date: str

    def __str__(self) -> str:
        return " / ".join(field for field in self if field) or "(no identity)"

    def plain(self) -> "Identity":
        """Systems differ in a name's case, separators and further scripts, and in a date's dots."""
        groups = [" ".join(g.replace("^", " ").split()) for g in self.patient_name.split("=")]
        return self._replace(
            patient_name=next(filter(None, groups), "").casefold(),
            birth_date=re.sub(r"[-./ ]", "", self.birth_date),
        )


def conflicting(identities: list[Identity]) -> bool:
    """Two values for one field are a conflict; a field left empty is not."""
    return any(
        len(set(values) - {""}) > 1 for values in zip(*map(Identity.plain, identities), strict=True)
    )


def mismatch(ours: Collection[Identity], theirs: Collection[Identity]) -> str | None:
    """Why two studies may be of different patients, in words that quote neither. Else None.

    Each is given by the identities on its images.
    """
    one, other = (
        [{identity.plain()[field] for identity in study} - {""} for field in range(4)]
        for study in (ours, theirs)
    )
    ids, issuers, names, births = zip(one, other, strict=True)
    has_names = not any(all(map(is_placeholder, each)) for each in names)
    has_births = all(each - _NO_BIRTH_DATES for each in births)
    reasons = {
        "one of them has no patient ID": any(all(map(is_placeholder, each)) for each in ids),
        "its patient ID differs": len(set.union(*ids)) > 1,
        "the issuer of its patient ID differs": issuers[0] != issuers[1] or len(issuers[0]) > 1,
        "its date of birth differs": len(set.union(*births)) > 1,
        "its patient's name differs": not all(
            _may_be_one_name(*pair) for pair in combinations(set.union(*names), 2)
        ),
        "they share neither a name nor a date of birth": not (has_names or has_births),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _may_be_one_name(one: str, other: str) -> bool:
    """After the family and given names, a word may be left out or cut to its initial."""
    ours, theirs = (name.replace(".", " ").split() for name in (one, other))
    return ours[:2] == theirs[:2] and all(
        a == b or a == b[0] or b == a[0] for a, b in zip(ours[2:], theirs[2:], strict=False)
    )
