"""Teacher, professors and students on the same cases, to see what each step of the method adds."""

from collections.abc import Callable

import numpy as np

from pipelines.geometry.volume import Array
from pipelines.inference.segmenter import Segmenter
from pipelines.models.folder import Figures
from pipelines.progress import tracked
from pipelines.training.ct.segmentation import labels_on
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.metrics import dice, wilcoxon_p
from pipelines.training.pdac.method import Method, ensemble, main_tumour
from pipelines.training.samples import Sample


def cross_validation(method: Method) -> Figures:
    """Each labelled training case is segmented and corrected by networks that never saw it."""
    teacher = [dice(marked, sample.tumour) for sample, marked in method.out_of_fold.items()]
    rows = {f"teacher with {name}": scores for name, scores in method.cross_validation.items()}
    return _table("folds", {"teacher": teacher, **rows})


def compare_steps(method: Method, cases: list[Sample]) -> Figures:
    """Each gives its largest connected component around the reference gland, with no threshold."""
    teacher, disk = ensemble(method.teachers), DiskArrays(method.context.folder)
    marked = {case: disk.keep(main_tumour(labels_on(case, teacher))) for case in cases}

    def by(student: Segmenter) -> Callable[[Sample], Array]:
        return lambda case: main_tumour(labels_on(case, student))

    def corrected(matrix: str) -> Callable[[Sample], Array]:
        return lambda case: method.professor(matrix).correct(case.volume, marked[case])

    segmenters = {
        "teacher": marked.__getitem__,
        **{f"teacher with {matrix}": corrected(matrix) for matrix in method.professors},
        "student without a professor": by(method.student(corrected=False)),
        "student": by(method.student()),
        **({"student, trained on with all labels": by(method.deployed())} if method.hide else {}),
    }
    rows = {
        name: [dice(segment(case), case.tumour) for case in cases]
        for name, segment in tracked(segmenters.items(), "comparing", method.context.progress)
    }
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
