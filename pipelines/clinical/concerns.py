"""What in a pipeline's findings decides who must read them. It is saved in `result.json`.

None of it goes into a report by itself, so an unvalidated class can stay away from the PACS.
"""

from typing import Literal

from pydantic import BaseModel

from pipelines.clinical.lesion_history import Growth, Sighting

CystClass = Literal["non-mucinous", "precancerous", "malignant"]
Diagnosis = Literal["IPMN", "MCN", "SCN", "SPN"]
Grade = Literal["high-risk stigma", "worrisome feature"]
Status = Literal["present", "absent", "not assessed"]


class Criterion(BaseModel):
    """One item of a guideline's checklist."""

    key: str
    title: str
    grade: Grade
    status: Status
    basis: str  # the measurement behind it, or why there is none

    @property
    def assessment_key(self) -> str:
        return f"kyoto_{self.key}"


class Weight(BaseModel):
    feature: str
    title: str
    value: float | None  # None: missing
    unit: str
    log_odds: float  # its contribution to the task's positive answer


class Answer(BaseModel):
    """Of one classifier."""

    task: int
    positive: str
    negative: str
    probability: float  # of the positive answer
    threshold: float
    weighed: list[Weight]  # the weightiest first
    missing: list[str]  # the titles of the features that it had to do without


class Classification(BaseModel):
    cyst_class: CystClass
    diagnosis: Diagnosis
    answers: list[Answer]
    near_threshold: bool  # of an answer that led to the class or the diagnosis
    validated: bool  # on real patients, by the model's card
    model: str


class Lesion(BaseModel):
    label: str  # of its structure
    # Indeterminate: on CT, and the models cannot tell whether it is solid or cystic.
    kind: Literal["solid", "indeterminate", "cystic", "cystic on MR"]
    criteria: list[Criterion] = []
    features: dict[str, float | None] = {}  # what the classifiers were given; None: missing
    classification: Classification | None = None
    sighting: Sighting | None = None
    growth: Growth | None = None  # None without an earlier study


class Concerns(BaseModel):
    lesions: list[Lesion] = []
    dilated_duct: str = ""  # in words: a duct of 5 mm or more, or both ducts dilated
    obstruction: str = ""  # in words: a double-duct sign or a cut-off; implies `dilated_duct`
    score: float | None = None  # 0 to 1: how strongly a lesion that is not a cyst is suspected
    missing_phases: list[str] = []
    doubts: list[str] = []  # plausibility checks that failed
