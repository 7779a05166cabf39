"""The 63 features of a cyst and its gland. A feature that cannot be measured is missing, not 0."""

from typing import Literal, NamedTuple

from pipelines.clinical.structures import PARTS

Group = Literal["parenchyma", "duct", "calcification", "tumour"]
PHASES = ("unenhanced", "arterial", "portal", "delayed")


class Feature(NamedTuple):
    key: str
    title: str
    unit: str  # empty for a count or a fraction
    group: Group
    definition: str


_Row = tuple[str, str, str, str]  # key, title, unit, definition


def _each(names: tuple[str, ...], key: str, title: str, unit: str, definition: str) -> list[_Row]:
    return [(key.format(n), title.format(n), unit, definition.format(n)) for n in names]


# fmt: off
_ROWS: dict[Group, list[_Row]] = {
    "parenchyma": [
        ("pancreas_total_ml", "Total pancreatic volume", "ml",
         "The gland together with its lesions and its duct"),
        ("pancreas_net_ml", "Net pancreatic volume", "ml",
         "The parenchyma: the gland without lesions and duct"),
        ("parenchyma_head_ml", "Parenchyma of the head", "ml",
         "The net volume of the head"),
        ("parenchyma_body_tail_ml", "Parenchyma of body and tail", "ml",
         "The net volume of the body and the tail"),
        *_each(PHASES, "parenchyma_{}_hu", "Parenchyma, {} phase", "HU",
               "The parenchyma's median in the {} phase"),
    ],
    "duct": [
        *_each(PARTS, "duct_{}_mm", "Duct calibre in the {}", "mm",
               "The largest ball that fits in the main duct in the {}"),
        ("duct_widest_mm", "Widest duct calibre", "mm",
         "The largest ball that fits anywhere in the main duct"),
        ("duct_ml", "Duct volume", "ml",
         "Of the main duct, as far as it was segmented"),
        ("duct_distance_mm", "Distance to the duct", "mm",
         "The gap between the lesion and the main duct; 0 does not prove that they communicate"),
    ],
    "calcification": [
        ("lesion_calcifications", "Calcifications in the lesion", "",
         "The number of separate calcifications in the lesion or its wall"),
        ("lesion_calcified_ml", "Calcified volume in the lesion", "ml",
         "Their volume"),
        ("lesion_calcified_rim_ml", "Calcified volume at the rim", "ml",
         "Of that, what lies in the outer third of the lesion's depth"),
        ("lesion_calcified_centre_ml", "Calcified volume at the centre", "ml",
         "Of that, what lies deeper"),
        ("lesion_calcification_mm", "Largest calcification in the lesion", "mm",
         "The longest line within a slice of any of them; 0 if none"),
        ("lesion_calcified_mean_hu", "Mean of the lesion's calcifications", "HU",
         "Their mean; missing if none"),
        ("lesion_calcified_max_hu", "Peak of the lesion's calcifications", "HU",
         "Their highest value; missing if none"),
        ("gland_calcifications", "Calcifications in the gland", "",
         "The number of separate calcifications in parenchyma and duct"),
        ("gland_calcified_ml", "Calcified volume in the gland", "ml",
         "Their volume"),
        ("gland_calcification_mm", "Largest calcification in the gland", "mm",
         "The longest line within a slice of any of them; 0 if none"),
        ("gland_calcified_max_hu", "Peak of the gland's calcifications", "HU",
         "Their highest value; missing if none"),
        *_each(PARTS, "calcifications_{}", "Calcifications in the {}", "",
               "The number of them that lie mostly in the {}"),
    ],
    "tumour": [
        *_each(PARTS, "lesions_{}", "Lesions in the {}", "",
               "The number of the study's cystic lesions that lie mostly in the {}"),
        *_each(PARTS, "lesion_in_{}", "Fraction of the lesion in the {}", "",
               "The fraction of this lesion, from 0 to 1, whose nearest part is the {}"),
        ("lesion_diameter_mm", "Lesion diameter", "mm",
         "The long axis: the longest line in any slice"),
        ("lesion_short_axis_mm", "Short axis", "mm",
         "The longest line at right angles to the long axis, in its slice"),
        ("lesion_greatest_mm", "Greatest diameter in 3D", "mm",
         "The longest line in any direction"),
        ("lesion_inscribed_mm", "Inscribed diameter", "mm",
         "The largest circle that fits in the lesion in any slice"),
        ("lesion_section_mm2", "Largest section", "mm2",
         "The lesion's largest area in any slice"),
        ("lesion_ml", "Lesion volume", "ml",
         "With wall, septa and nodules"),
        ("lesion_convexity", "Convexity", "",
         "The largest section over its convex hull; under 1 where the lesion is lobulated"),
        ("lesion_chambers", "Chambers", "",
         "The number of bodies of fluid that visible septa or solid parts keep apart"),
        *_each(PHASES, "lesion_{}_hu", "Lesion, {} phase", "HU",
               "The mean of the lesion's core in the {} phase"),
        ("fluid_ml", "Fluid volume", "ml",
         "The lesion without its solid and calcified parts"),
        ("fluid_hu", "Attenuation of the fluid", "HU",
         "The fluid's commonest value in the segmented phase; missing if there is no fluid"),
        ("solid_ml", "Solid volume", "ml",
         "Nodules, visible septa and a thick wall; 0 if none is seen"),
        ("solid_ratio", "Solid fraction of the volume", "",
         "The solid volume over the lesion's, from 0 to 1"),
        ("solid_section_mm2", "Solid area in the largest section", "mm2",
         "The solid area in the lesion's largest section that has any; 0 if none"),
        *_each(PHASES, "solid_section_{}_hu", "Solid part in the largest section, {} phase", "HU",
               "The mean of that area in the {} phase; missing with no solid part"),
        *_each(PHASES, "solid_max_{}_hu", "Peak of the solid part, {} phase", "HU",
               "The highest smoothed value in the {} phase; missing with no solid part"),
        ("solid_enhancement_hu", "Enhancement of the solid part", "HU",
         "Its greatest rise over the unenhanced phase; missing with no solid part"),
        ("mural_nodules", "Mural nodules", "",
         "The number of nodules and solid components"),
        ("mural_nodule_mm", "Largest mural nodule", "mm",
         "The largest circle that fits in any of them in a slice; 0 if none"),
        ("wall_mm", "Thick wall", "mm",
         "Its thickness round half or more of the largest section; 0 if the wall is thin"),
    ],
}
# fmt: on

FEATURES = {
    key: Feature(key, title, unit, group, definition)
    for group, rows in _ROWS.items()
    for key, title, unit, definition in rows
}
