"""`models check`: one model on one scan of the user's, with files to look at."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicom_node import NAME
from dicom_node.analysis.routing import route
from dicom_node.config.routing import Rule
from dicom_node.config.settings import Settings
from dicom_node.models.cache import compute_for
from dicom_node.models.raw_prediction import RawPredictor, predict_subregions
from dicom_node.reports.overlay import draw_overlay
from dicom_node.series.files import BadImage, text
from dicom_node.series.nifti_input import is_nifti
from dicom_node.series.pixels import Decoder
from dicom_node.series.stacks import build_stacks
from dicom_node.series.study import find_studies, read_study
from pipelines import nifti
from pipelines.errors import InputError
from pipelines.geometry.volume import Mask, Volume
from pipelines.gland.model import looks_like_hounsfield_units
from pipelines.models.folder import SEGMENTER, peek_card, segments_images
from pipelines.models.roles import ROLES, Modality
from pipelines.progress import silent
from pipelines.timing import Timings


@dataclass(frozen=True)
class Checked:
    scan: str
    volumes_ml: dict[str, float]
    timings: Timings
    files: list[Path]


def check_model(
    folder: Path, scan: Path, series: str | None, whole: bool, out: Path, settings: Settings
) -> Checked:
    card, compute, timings = peek_card(folder), compute_for(settings), Timings()
    modality, needs = ROLES[card.role]
    if needs is None:
        raise InputError(
            f"{card.name} is a classifier, for the role {card.role}, and segments nothing to look "
            f"at; `{NAME} evaluate --help` lists the ways to score a model"
        )
    volume, description = _read(scan, modality, series, settings)
    out.mkdir(parents=True, exist_ok=True)
    try:
        if modality == "CT" and not looks_like_hounsfield_units(volume):
            raise InputError(f"{card.name} is for CT, and {scan} is not in Hounsfield units")
        if segments_images(folder):
            maps = RawPredictor(folder, compute, whole).run(volume, timings)
        else:
            maps = predict_subregions(folder, compute, volume, timings)
        masks = {
            name: Mask.of(np.isin(labels.values, values), volume.grid)
            for labels in maps.values()
            for name, values in labels.structures.items()
        }
        picture = draw_overlay(volume, masks, str(card.id), modality == "CT")
    except BadImage as error:
        raise InputError(f"an image of {description} cannot be used: {error}") from error
    files = [out / "overlay.png"]
    picture.save(files[0])
    for name, labels in maps.items():
        file = out / ("labels.nii.gz" if name == SEGMENTER else f"labels-{name}.nii.gz")
        file.unlink(missing_ok=True)
        if volume.grid.is_even:  # NIfTI cannot hold any other
            nifti.write_array(labels.values, volume.grid, file)
            files.append(file)
    return Checked(description, {name: m.volume_ml for name, m in masks.items()}, timings, files)


def _read(
    scan: Path, modality: Modality, series: str | None, settings: Settings
) -> tuple[Volume, str]:
    """From DICOM: the series asked for, else the stack that routing ranks first."""
    if not scan.exists():
        raise InputError(f"{scan} does not exist")
    if is_nifti(scan):
        return nifti.read_volume(scan), scan.name
    studies = find_studies(scan, silent)[0]
    if len(studies) != 1:
        raise InputError(f"{scan} holds {len(studies)} CT or MR studies; give one, or a NIfTI file")
    stacks = build_stacks(read_study(*studies.values()).frames)
    wanted = [s for s in stacks if series in (None, text(s.first.header, "SeriesNumber"))]
    rule = settings.routing.ct if modality == "CT" and not series else Rule(modality=modality)
    routed = route(rule, wanted)
    if not routed.candidates:
        why = "; ".join(f"{s}: {routed.skipped.get(s, 'not asked for')}" for s in stacks[:8])
        raise InputError(f"{scan} has no series for a model for {modality}. {why}")
    return Decoder().volume(routed.candidates[0]), str(routed.candidates[0])
