"""Teacher, professor and student. Each is trained, or resumed, when it is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from pipelines.errors import InputError
from pipelines.geometry import components
from pipelines.geometry.volume import Array
from pipelines.inference.segmenter import Segmenter
from pipelines.progress import tracked
from pipelines.training.cases import TISSUE_OF, Tissue
from pipelines.training.ct.presets import PdacPreset
from pipelines.training.ct.segmentation import labels_on, train_cascade
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.metrics import dice
from pipelines.training.partial_labels import CLASSES, possible_tissues
from pipelines.training.pdac.professor import MATRICES, Professor, train_professor, training_example
from pipelines.training.samples import Sample
from pipelines.training.work_folder import TrainingContext

TUMOUR = CLASSES.index("tumour")


def main_tumour(labels: Array) -> Array:
    """A patient has one cancer; smaller connected components are mostly false."""
    return components.largest(labels == TUMOUR)


def ensemble(segmenters: list[Segmenter]) -> Segmenter:
    first, earlier = segmenters[0], [s.previous_stage for s in segmenters if s.previous_stage]
    previous = ensemble(earlier) if earlier else None
    folds = tuple(f"fold_{number}" for number in range(len(segmenters)))
    plan = first.plan.model_copy(
        update={"folds": folds, "previous_stage": previous and previous.plan}
    )
    return Segmenter(plan, [s.networks[0] for s in segmenters], first.compute, previous)


@dataclass
class Method:
    samples: list[Sample]  # the training cases, with labels or without
    preset: PdacPreset
    context: TrainingContext
    hide: int = 0  # patients whose labels are withheld, to stand in for unlabelled scans
    slabs: list[Sample] = field(default_factory=list)  # for the student alone
    start: Segmenter | None = None  # for the student

    def _shuffled_patients(self, samples: list[Sample]) -> list[str]:
        patients = sorted({sample.case.patient for sample in samples})
        return [
            patients[i] for i in np.random.default_rng(self.context.seed).permutation(len(patients))
        ]

    @cached_property
    def labelled(self) -> list[Sample]:
        cancers = self._shuffled_patients([s for s in self.samples if s.tumour.any()])
        if len(cancers) - self.hide < 2 * self.preset.folds:
            raise InputError(
                f"{self.preset.folds} folds need {2 * self.preset.folds} training patients with a "
                f"labelled tumour; there are {len(cancers)}, of whom {self.hide} are to be hidden"
            )
        hidden = cancers[: self.hide]
        return [s for s in self.samples if s.is_labelled and s.case.patient not in hidden]

    @cached_property
    def unlabelled(self) -> list[Sample]:
        return [sample for sample in self.samples if sample not in self.labelled]

    @cached_property
    def fold_of(self) -> dict[str, int]:
        """By patient; those with cancer are assigned first, so that the folds are stratified."""
        cancers = self._shuffled_patients([s for s in self.labelled if s.tumour.any()])
        patients = dict.fromkeys([*cancers, *self._shuffled_patients(self.labelled)])
        return {patient: place % self.preset.folds for place, patient in enumerate(patients)}

    @cached_property
    def teachers(self) -> list[Segmenter]:
        """By held-out fold. They start from random weights, as a model may have seen it."""
        return [
            train_cascade(
                f"teacher-{fold + 1}",
                self.preset.teacher,
                [s for s in self.labelled if self.fold_of[s.case.patient] != fold],
                self.context,
            )
            for fold in range(self.preset.folds)
        ]

    def _cached(
        self, kind: str, samples: list[Sample], make: Callable[[Sample], Array]
    ) -> list[Array]:
        def arrays(sample: Sample) -> dict[str, Array]:
            return {"arr_0": make(sample)}

        disk, cached = DiskArrays(self.context.folder), self.context.cached
        return [
            disk.keep(cached(f"{kind}/{self.samples.index(s)}", partial(arrays, s))["arr_0"])
            for s in tracked(samples, kind, self.context.progress)
        ]

    @cached_property
    def out_of_fold(self) -> dict[Sample, Array]:
        """What the teacher marks in each cancer that it has not seen."""
        cancers, teachers = [s for s in self.labelled if s.tumour.any()], self.teachers
        marked = self._cached(
            "out-of-fold",
            cancers,
            lambda s: main_tumour(labels_on(s, teachers[self.fold_of[s.case.patient]])),
        )
        return dict(zip(cancers, marked, strict=True))

    @cached_property
    def professors(self) -> dict[str, list[Professor]]:
        """For each matrix, by the fold that each has not seen. Empty if nothing can be learned."""
        stage, folds = self.preset.professor, range(self.preset.folds)
        disk = DiskArrays(self.context.folder)
        examples = [
            (self.fold_of[sample.case.patient], training_example(sample, marked, disk))
            for sample, marked in self.out_of_fold.items()
            if marked.any()
        ]
        if len({fold for fold, _ in examples}) < 2:
            return {}
        return {
            name: [
                train_professor(
                    f"professor-{number}-{fold + 1}",
                    matrix,
                    stage,
                    [example for its_fold, example in examples if its_fold != fold],
                    self.context,
                )
                for fold in folds
            ]
            for number, (name, matrix) in enumerate(MATRICES.items(), 1)
        }

    def professor(self, matrix: str) -> Professor:
        folds = self.professors[matrix]
        return replace(folds[0], networks=[professor.networks[0] for professor in folds])

    @cached_property
    def cross_validation(self) -> dict[str, list[float]]:
        """Dice of each out-of-fold segmentation, corrected by a professor that has not seen it."""
        scores = {}
        for number, (name, folds) in enumerate(self.professors.items(), 1):

            def correct(s: Sample, folds: list[Professor] = folds) -> Array:
                return folds[self.fold_of[s.case.patient]].correct(s.volume, self.out_of_fold[s])

            cancers = list(self.out_of_fold)
            corrected = self._cached(f"corrected-{number}", cancers, correct)
            scores[name] = [dice(c, s.tumour) for s, c in zip(cancers, corrected, strict=True)]
        return scores

    @property
    def best_matrix(self) -> str | None:
        scores = self.cross_validation
        return max(scores, key=lambda name: float(np.mean(scores[name])), default=None)

    def pseudo_labelled(self, corrected: bool) -> list[Sample]:
        """The teachers are trained only if there is a scan for them to label."""
        if not self.unlabelled:
            return []
        teacher, matrix = ensemble(self.teachers), self.best_matrix if corrected else None
        kinds = np.array([TISSUE_OF.get(name, Tissue.OTHER) for name in teacher.plan.classes])
        taught = frozenset().union(*(sample.given for sample in self.labelled))

        def label(sample: Sample) -> Array:
            labels = labels_on(sample, teacher)
            tumour = main_tumour(labels)
            if matrix:
                tumour = self.professor(matrix).correct(sample.volume, tumour)
            tissue = kinds.astype(np.uint8)[labels]
            tissue[np.isin(tissue, (Tissue.LESION, Tissue.CYST))] = Tissue.PARENCHYMA
            tissue[tumour] = Tissue.LESION
            return np.asarray(tissue)

        tissues = self._cached("corrected" if corrected else "uncorrected", self.unlabelled, label)
        disk = DiskArrays(self.context.folder)
        return [
            replace(
                sample,
                tissue=tissue,
                possible=disk.keep(possible_tissues(tissue, taught)),
                given=taught,
                false_positives=None,
            )
            for sample, tissue in zip(self.unlabelled, tissues, strict=True)
        ]

    def student(self, corrected: bool = True) -> Segmenter:
        samples = self.labelled + self.pseudo_labelled(corrected) + self.slabs
        name = "student" if corrected else "student-without-professor"
        return train_cascade(name, self.preset.student, samples, self.context, self.start)

    @property
    def fine_tuning_steps(self) -> int:
        return self.context.steps or self.preset.fine_tuning_steps

    def deployed(self) -> Segmenter:
        """The student, fine-tuned with any labels that were hidden."""
        if not self.hide:
            return self.student()
        pairs = zip(self.unlabelled, self.pseudo_labelled(True), strict=True)
        samples = self.labelled + [own if own.is_labelled else pseudo for own, pseudo in pairs]
        context = replace(self.context, seed=self.context.seed + 1, steps=self.fine_tuning_steps)
        name, stages = "student-with-all-labels", self.preset.student
        return train_cascade(name, stages, samples + self.slabs, context, self.student())
