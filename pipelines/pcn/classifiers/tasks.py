"""The paper's four questions, and the values that they may be answered from."""

from typing import NamedTuple

from pipelines.pcn.feature_list import FEATURES

AGE, SEX = "age_years", "sex_female"


class Input(NamedTuple):
    title: str
    unit: str


INPUTS = {
    AGE: Input("Age", "years"),
    SEX: Input("Female sex", ""),
    **{key: Input(feature.title, feature.unit) for key, feature in FEATURES.items()},
}


class Task(NamedTuple):
    number: int
    positive: str
    negative: str
    paper_features: tuple[str, ...]

    def __str__(self) -> str:
        return f"task {self.number}, {self.positive} or {self.negative}"

    def threshold(self, prevalence: float) -> float:
        """A half, except that malignancy is called once its probability exceeds its prevalence."""
        return min(prevalence, 0.5) if self.positive == "malignant" else 0.5


MUCINOUS = Task(
    1,
    "mucinous",
    "non-mucinous",
    (
        *(SEX, "pancreas_total_ml", "solid_ratio", "lesions_head", "solid_section_arterial_hu"),
        *("duct_head_mm", "duct_body_mm", "duct_tail_mm"),
    ),
)
MALIGNANT = Task(
    2,
    "malignant",
    "precancerous",
    (
        *("pancreas_net_ml", "solid_ml", "solid_ratio"),
        *("solid_section_portal_hu", "solid_max_portal_hu", "duct_head_mm"),
    ),
)
IPMN = Task(
    3,
    "IPMN",
    "MCN",
    (AGE, SEX, "lesion_diameter_mm", "lesions_head", "duct_head_mm", "duct_tail_mm"),
)
SPN = Task(4, "SPN", "SCN", (AGE, "solid_ratio", "lesions_head", "lesions_body", "lesions_tail"))
TASKS = (MUCINOUS, MALIGNANT, IPMN, SPN)
PAPER_FEATURES = {key for task in TASKS for key in task.paper_features}
