"""What a model can be used for, and what it must segment for that."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from pipelines.clinical.structures import CONTEXT_ORGANS, PARTS, plain
from pipelines.errors import InputError

Modality = Literal["CT", "MR"]


class ModelRole(NamedTuple):
    modality: Modality
    needs: tuple[str, ...] | None  # None: it is not for a model that segments


# A role's bundled model is in the folder of that name.
ROLES = {
    "gland": ModelRole("CT", ("pancreas",)),
    "subregion": ModelRole("CT", PARTS),
    "pdac": ModelRole("CT", ("tumour",)),
    "lesions": ModelRole("CT", ("cyst", "pancreatic_duct")),
    "lesion-kind": ModelRole("CT", None),
    "pcn": ModelRole("CT", None),
    "organs": ModelRole("CT", ("pancreas", *CONTEXT_ORGANS)),
    "gland-mr": ModelRole("MR", ("pancreas",)),
    "adpkd": ModelRole("MR", ("cyst",)),
}


def role_called(name: str) -> str:
    if (role := plain(name).replace("_", "-")) not in ROLES:
        raise InputError(f"there is no role '{name}'; the roles are {', '.join(ROLES)}")
    return role


def lacking(role: str, structures: Collection[str]) -> list[str]:
    given = {*structures, *(["pancreas"] if set(PARTS) <= set(structures) else [])}
    if (needs := ROLES[role].needs) is None:
        return [f"what `train {role}` makes"]
    return [name for name in needs if name not in given]
