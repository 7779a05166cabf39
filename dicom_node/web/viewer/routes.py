"""The geometry and slices of a series. The browser does the windowing and drawing."""

import json
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import JSONResponse
from sqlalchemy.orm import Session

from dicom_node.priors.patients import find_other_study
from dicom_node.results.study_result import results_of
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from dicom_node.web.viewer.planes import orientation_letters
from dicom_node.web.viewer.series_list import landmarks, series_rows
from dicom_node.web.viewer.slices import Levels, StackPixels
from dicom_node.web.viewer.study import IMAGES_REMOVED, ViewerStudy, open_study
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid
from storage.spool import Spool
from storage.tables.cases import Case
from storage.tables.core import Study

CASE = "/cases/{study_uid}/series"
# The audit trail files a request under `study_uid`, so a prior's goes under the prior.
PRIOR = "/cases/{case_uid}/priors/{study_uid}/series"

router = APIRouter(include_in_schema=False)
Viewing = Annotated[AuthenticatedRequest, allow(READERS, "view images", repeats=True)]


def _permitted(auth: AuthenticatedRequest, session: Session, study_uid: str, version: int) -> Study:
    """A case's own study, or another that the log takes for the same patient's."""
    case_uid = auth.request.path_params.get("case_uid", study_uid)
    if (case := session.get(Case, case_uid)) is None:
        raise HTTPException(404, "the log has no results of such a study")
    study = case.study
    if study_uid != case_uid:
        if (prior := find_other_study(auth.settings, session, study, study_uid)) is None:
            raise HTTPException(403, "the log has no such study of this patient")
        study = prior
    # Version 0 is the images alone, which is all that a filed prior has.
    if version not in (0, *(run.version for run in study.published)):
        raise HTTPException(404, "the study's results have no such version")
    return study


def _open(auth: AuthenticatedRequest, study_uid: str, version: int) -> ViewerStudy:
    with auth.database.read() as session:
        study = _permitted(auth, session, study_uid, version)
    return open_study(auth.database, Spool(auth.settings.data_dir), study, version)


def _view(grid: Grid) -> dict[str, Any]:
    right, down = grid.column_step, grid.row_step
    return {
        "origins": grid.origins.round(3).tolist(),
        "right": right.tolist(),
        "down": down.tolist(),
        "normal": grid.normal.tolist(),
        "columns": grid.columns,
        "rows": grid.rows,
        "sides": [orientation_letters(side) for side in (-down, right, down, -right)],
    }


def _stack(study: ViewerStudy, stack: StackPixels) -> dict[str, Any]:
    return {
        "part": stack.part,
        "phase": stack.phase,
        "modality": stack.modality,
        "frame_of_reference": stack.frame_of_reference,
        "thickness_mm": stack.thickness_mm,
        "missing_slices": stack.grid.missing_slices,
        "plane": stack.plane,
        "numbers": [source.number for source in stack.sources],
        "images": [(s.path.stem, s.frame + 1, s.instance_number) for s in stack.sources],
        "views": {plane: _view(grid) for plane, grid in stack.views.items()},
        "outlines": [
            {
                "label": segment.label,
                "colour": segment.colour,
                "centre": segment.centre.tolist(),
                "own": segment.stack is stack,
                "source": f"series {segment.stack.series_number} {segment.stack.part}".strip(),
            }
            for segment in study.segments_on(stack)
        ],
    }


@router.get(CASE)
@router.get(PRIOR)
def list_series(auth: Viewing, study_uid: str, version: int) -> Response:
    with auth.database.read() as session:
        study = _permitted(auth, session, study_uid, version)
        run = next((run for run in study.published if run.version == version), None)
        results = results_of(run) if run else {}
        rows = series_rows(study, run, results)
    images = open_study(auth.database, Spool(auth.settings.data_dir), study, version)
    listed = {
        "series": [row.model_dump() | {"tags": images.tags(row.uid)._asdict()} for row in rows],
        "landmarks": [landmark.model_dump() for landmark in landmarks(results)],
    }
    return JSONResponse(listed)


@router.get(CASE + "/{series_uid}")
@router.get(PRIOR + "/{series_uid}")
def describe(auth: Viewing, study_uid: str, series_uid: str, version: int) -> Response:
    study = _open(auth, study_uid, version)
    series = {
        "stamp": study.stamp,
        "stacks": [_stack(study, stack) for stack in study.stacks(series_uid)],
        "lacking": study.lacking(series_uid),
        "elsewhere": study.segmented_elsewhere(series_uid),
    }
    return JSONResponse(series)


@router.get(CASE + "/{series_uid}/{stack}/{plane}/{index}")
@router.get(PRIOR + "/{series_uid}/{stack}/{plane}/{index}")
def get_slice(
    auth: Viewing,
    study_uid: str,
    series_uid: str,
    stack: int,
    plane: str,
    index: int,
    version: int,
    stamp: str,
) -> Response:
    """The length of a JSON header in four bytes, the header, then 16 bits for each pixel."""
    study = _open(auth, study_uid, version)
    if stamp != study.stamp:
        raise HTTPException(409, "the study's images have changed; load the page again")
    slices = dict(enumerate(study.stacks(series_uid))).get(stack)
    if not slices or plane not in slices.views or not 0 <= index < slices.views[plane].shape[0]:
        raise HTTPException(404, "the series has no such slice")
    try:
        levels = Levels.of(slices.values(plane, index, auth.settings.data_dir))
    except FileNotFoundError:
        raise InputError(IMAGES_REMOVED) from None
    contours = [
        [np.round(line, 1).ravel().tolist() for line in o.contours(slices.views[plane], index)]
        for o in study.segments_on(slices)
    ]
    header = json.dumps({"low": levels.low, "step": levels.step, "contours": contours}).encode()
    header += b" " * (len(header) % 2)  # the browser reads 16 bits at even offsets only
    body = len(header).to_bytes(4, "little") + header + levels.pixels.tobytes()
    return Response(body, media_type="application/octet-stream")
