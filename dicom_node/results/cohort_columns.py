"""The columns of the two tables that `run` writes. What was not measured is empty, never 0."""

from pipelines.clinical import codes, kyoto, staging
from pipelines.clinical.structures import PARTS
from pipelines.pcn.feature_list import FEATURES

STUDIES_FILE, LESIONS_FILE = "studies.csv", "lesions.csv"
YES, NO = "yes", "no"
# Yes or no; empty if nothing was found, but the search did not cover the gland or did not run.
FOUND = ("any_lesion", "solid_lesion", "cyst")

_GLAND = {"pancreas": "Pancreas", **{part: f"Pancreas {part}" for part in PARTS}}
# Each column with the label and the key that it has in `result.json`.
STUDY_MEASUREMENTS = {
    **{
        f"{name}_{quantity.key}": (label, quantity.key)
        for name, label in _GLAND.items()
        for quantity in (codes.VOLUME, codes.LENGTH, codes.MEAN_ATTENUATION)
    },
    "pancreatic_duct_mm": ("Pancreatic duct", codes.CALIBRE.key),
    **{f"duct_{part}_mm": ("Pancreatic duct", f"{part}_calibre_mm") for part in PARTS},
    "bile_duct_mm": ("Bile duct", codes.CALIBRE.key),
}
STUDY_COLUMNS = (
    *("study_uid", "source", "status", "lane", "urgent", "score"),
    *STUDY_MEASUREMENTS,
    *("models", "reason"),
    *FOUND,
    *("patient_id", "accession", "study_date"),  # the date as 2024-12-31
    *("scanner", "phase", "slice_thickness_mm"),
)

LESION_MEASUREMENTS = tuple(
    quantity.key
    for quantity in (
        *(codes.LONG_AXIS, codes.SHORT_AXIS, codes.GREATEST, codes.VOLUME),
        *(codes.MEAN_ATTENUATION, codes.AGAINST_GLAND, codes.CONFIDENCE),
        *staging.CONTACTS.values(),
        *staging.MIN_CONTACTS.values(),
    )
)
LESION_ASSESSMENTS = ("subregion", "t_class", "dpcg", "nccn", "confirmation")
KYOTO_ITEMS = tuple(
    item.assessment_key
    for item in kyoto.checklist(kyoto.Signs(long_axis_mm=0))
    if item.key not in kyoto.LEFT_TO_THE_READER
)
# By each classifier's positive answer. One that the cascade did not ask is empty.
PROBABILITIES = {
    answer: f"probability_{answer.lower()}" for answer in ("mucinous", "malignant", "IPMN", "SPN")
}
LESION_FEATURES = ("age_years", "sex_female", *FEATURES)
LESION_COLUMNS = (
    *("study_uid", "source", "lesion", "kind"),
    *LESION_MEASUREMENTS,
    *LESION_ASSESSMENTS,
    *KYOTO_ITEMS,
    *("cyst_class", "cyst_diagnosis", *PROBABILITIES.values(), "class_validated"),
    *LESION_FEATURES,
)
