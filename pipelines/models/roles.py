"""What a model can be used for, and what it must outline for that."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from pipelines.errors import InputError
from pipelines.structures import CONTEXT_ORGANS, PARTS, plain

Modality = Literal["CT", "MR"]


class Role(NamedTuple):
    modality: Modality
    needs: tuple[str, ...]
    # The roles that a pipeline reads have a bundled model, in the folder of that name.
    has_pipeline: bool = False


ROLES = {
    "gland": Role("CT", ("pancreas",), has_pipeline=True),
    "subregion": Role("CT", PARTS, has_pipeline=True),
    "pdac": Role("CT", ("tumour",), has_pipeline=True),
    "organs": Role("CT", ("pancreas", *CONTEXT_ORGANS)),
    "gland-mr": Role("MR", ("pancreas",)),
}


def role_called(name: str) -> str:
    if (role := plain(name).replace("_", "-")) not in ROLES:
        raise InputError(f"there is no role '{name}'; the roles are {', '.join(ROLES)}")
    return role


def lacking(role: str, structures: Collection[str]) -> list[str]:
    given = {*structures, *(["pancreas"] if set(PARTS) <= set(structures) else [])}
    return [name for name in ROLES[role].needs if name not in given]
