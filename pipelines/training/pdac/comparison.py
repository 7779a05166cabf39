"""Teacher, professors and students on the same cases, to see what each step of the method adds."""

from collections.abc import Callable

import numpy as np

from pipelines.geometry.volume import Array
from pipelines.inference.segmenter import Segmenter
from pipelines.models.folder import Figures
from pipelines.training.ct.segmentation import labels_on
from pipelines.training.metrics import dice, wilcoxon_p
from pipelines.training.pdac.method import Method, main_tumour, together
from pipelines.training.samples import Sample


def cross_validation(method: Method) -> Figures:
    """On the labelled training cases, each outlined and corrected by networks that never saw it."""
    teacher = [dice(marked, sample.tumour) for sample, marked in method.out_of_fold.items()]
    rows = {f"teacher with {name}": scores for name, scores in method.cross_validation.items()}
    return _table("folds", {"teacher": teacher, **rows})


def compare_steps(method: Method, cases: list[Sample]) -> Figures:
    """Each gives its largest piece of tumour, around the reference gland, with no threshold."""
    teacher = together(method.teachers)
    marked = {case: main_tumour(labels_on(case, teacher)) for case in cases}

    def by(student: Segmenter) -> Callable[[Sample], Array]:
        return lambda case: main_tumour(labels_on(case, student))

    def corrected(matrix: str) -> Callable[[Sample], Array]:
        return lambda case: method.professor(matrix).correct(case.volume, marked[case])

    outliners = {
        "teacher": marked.__getitem__,
        **{f"teacher with {matrix}": corrected(matrix) for matrix in method.professors},
        "student without a professor": by(method.student(corrected=False)),
        "student": by(method.student()),
        **({"student, trained on with all labels": by(method.deployed())} if method.hide else {}),
    }
    rows = {}
    for done, (name, outline) in enumerate(outliners.items(), 1):
        rows[name] = [dice(outline(case), case.tumour) for case in cases]
        method.context.progress("comparing", done, len(outliners))
    return _table("steps on the test cases", rows)


def _table(title: str, rows: dict[str, list[float]]) -> Figures:
    return {
        f"{title}: {name}": {
            "cases": len(scores),
            "mean Dice": round(float(np.mean(scores)), 3),
            "found": int(np.count_nonzero(scores)),
            "p against the teacher": ""
            if (p := wilcoxon_p(scores, rows["teacher"])) is None
            else round(p, 3) or "under 0.001",
        }
        for name, scores in rows.items()
    }
