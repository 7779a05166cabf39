"""Finding the CT stacks in a folder, their patients, and which label file belongs to each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import RTStructureSetStorage

from dicom_node.analysis.routing import route
from dicom_node.config.routing import Rule
from dicom_node.datasets.segmentations import LabelNames, read_nifti, read_seg
from dicom_node.series.files import SEG_CLASSES, BadImage, read_dataset, text
from dicom_node.series.nifti_input import is_nifti
from dicom_node.series.segs import is_own_result
from dicom_node.series.stacks import Stack, build_stacks
from dicom_node.series.study import files_under, find_studies, read_study
from pipelines.errors import InputError
from pipelines.geometry.volume import Array
from pipelines.progress import Progress, tracked
from storage.identity import conflicting

_NAMING_TAGS = ("SeriesInstanceUID", "StudyInstanceUID", "AccessionNumber", "PatientID")


@dataclass(eq=False)
class DatasetCase:
    stack: Stack
    # The ID without its issuer, which is often blank: one patient must not be in both splits.
    patient: str
    is_best: bool  # of its study, by the routing rule
    segments: dict[str, Array] = field(default_factory=dict)  # indices, by structure
    model_labelled: set[str] = field(default_factory=set)  # those that readers only confirmed
    label_files: list[Path] = field(default_factory=list)

    def tag(self, keyword: str) -> str:
        return text(self.stack.first.header, keyword)


def find_stacks(
    source: Path, rule: Rule, leave_out: Callable[[str], None], progress: Progress
) -> list[DatasetCase]:
    studies, damaged = find_studies(source, progress)
    for path, why in damaged.items():
        leave_out(f"{path}: {why}")
    found = []
    for study_uid, files in tracked(studies.items(), "reading studies", progress):
        study = read_study(files)
        patient = max(study.identities).patient_id.casefold() if study.identities else ""
        if conflicting(list(study.identities)) or not patient:
            leave_out(f"study {study_uid}: it has no one patient ID to be grouped by")
        else:
            stacks = route(rule, build_stacks(study.frames)).candidates
            found += [DatasetCase(stack, patient, stack is stacks[0]) for stack in stacks]
    return found


def attach_labels(
    folders: list[Path], found: list[DatasetCase], names: LabelNames, progress: Progress
) -> None:
    """A label file that fits nothing stops the import: its tumour would be lost unnoticed."""
    files = list({p.resolve(): p for folder in folders for p in files_under(folder)}.values())
    for path in tracked(files, "reading labels", progress):
        try:
            if is_nifti(path) or _is_seg(path):
                _attach(path, found, names)
        except BadImage as error:
            raise InputError(f"{path} cannot be used: {error}") from error


def _is_seg(path: Path) -> bool:
    if path.suffix.lower() in (".nrrd", ".mha", ".mhd"):
        raise InputError(f"{path} is not SEG or NIfTI; convert it, or move it away")
    try:
        header = read_dataset(path, header_only=True)
    except BadImage:
        return False
    if text(header, "SOPClassUID") == RTStructureSetStorage:
        raise InputError(f"{path} is an RT structure set; convert it to SEG, or move it away")
    return text(header, "SOPClassUID") in SEG_CLASSES and not is_own_result(header)


def _attach(path: Path, found: list[DatasetCase], names: LabelNames) -> None:
    if is_nifti(path):
        labels, stem = read_nifti(path, names), path.name[: path.name.lower().rindex(".nii")]
        named = [f for f in found if stem.lower() in (f.tag(tag).lower() for tag in _NAMING_TAGS)]
        lack = "no usable CT has its name as series UID, study UID, accession number or patient ID"
    else:
        labels = read_seg(path, names)
        named = [f for f in found if f.stack.series_uid == labels.series_uid]
        lack = f"its series, {labels.series_uid}, is not among the usable CT"
    if not named:
        raise InputError(f"{path}: {lack}")
    fitting = [(f, indices) for f in named if (indices := labels.on(f.stack.grid)) is not None]
    if not fitting:
        raise InputError(f"{path} is not on the grid of {' or '.join(str(f.stack) for f in named)}")
    if len(fitting) > 1:
        stacks = " and ".join(str(f.stack) for f, _ in fitting)
        raise InputError(f"{path} fits {stacks}; give only the images that it was drawn on")
    ((target, indices),) = fitting
    if twice := set(indices) & set(target.segments):
        raise InputError(f"{path} and {target.label_files[-1]} both segment {min(twice)}; keep one")
    target.segments |= indices
    target.label_files.append(path)
