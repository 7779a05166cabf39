"""The structures that the node knows by name, and what datasets call them."""

import re

PARTS = ("head", "body", "tail")
GLAND = ("pancreas", "tumour", "cyst", "pancreatic_duct", *PARTS)
CONTEXT_ORGANS = (
    "duodenum",
    "spleen",
    "kidney_right",
    "kidney_left",
    "adrenal_right",
    "adrenal_left",
    "liver",
    "gallbladder",
)
# `veins` is the portal system with the mesenteric vein; `arteries`, the aorta and its branches.
VESSELS = ("veins", "arteries")
AROUND_GLAND = ("pancreas", *PARTS, "tumour", "cyst", "pancreatic_duct", "bile_duct", *VESSELS)

_ALSO_CALLED = {
    "pancreas": ("parenchyma", "pancreas_parenchyma"),
    "tumour": (
        *("tumor", "cancer", "lesion", "solid_lesion", "indeterminate_lesion", "mass"),
        *("pdac", "pdac_lesion"),
    ),
    "cyst": (
        *("cysts", "cystic_lesion", "pancreatic_cyst", "pancreatic_cysts"),
        *("pancreas_cyst", "pancreas_cysts"),
    ),
    "pancreatic_duct": ("duct", "pancreas_duct", "main_pancreatic_duct"),
    **{part: (f"pancreas_{part}", f"pancreatic_{part}") for part in PARTS},
    "bile_duct": ("common_bile_duct",),
    "veins": ("vein",),
    "arteries": ("artery",),
    "aorta": (),
    "portal_vein": ("portal_vein_and_splenic_vein",),
    **dict.fromkeys(("duodenum", "stomach", "spleen", "liver"), ()),
    "gallbladder": ("gall_bladder",),
    **{f"kidney_{side}": (f"{side}_kidney",) for side in ("right", "left")},
    **{
        f"adrenal_{side}": (f"adrenal_gland_{side}", f"{side}_adrenal_gland")
        for side in ("right", "left")
    },
}
STRUCTURES = tuple(_ALSO_CALLED)
_BY_NAME = {
    name: structure for structure, names in _ALSO_CALLED.items() for name in (structure, *names)
}


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def structure_called(name: str) -> str | None:
    name = plain(name)
    return _BY_NAME.get(re.sub(r"^pancrea(s|tic)_(tumou?r|cancer|lesion)$", "tumour", name))
