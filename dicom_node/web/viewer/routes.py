"""What the case page's viewer asks for. Windowing and drawing are the browser's work."""

import json
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import JSONResponse

from dicom_node.web.console.lists import study_called
from dicom_node.web.core.auth import READERS, AuthenticatedRequest, allow
from dicom_node.web.viewer.planes import towards
from dicom_node.web.viewer.slices import Levels, StackPixels
from dicom_node.web.viewer.study import GONE, Opened, open_study
from pipelines.errors import InputError
from pipelines.geometry.volume import Grid
from storage.spool import Spool

router = APIRouter(prefix="/cases/{study_uid}/series/{series_uid}", include_in_schema=False)
Looking = Annotated[AuthenticatedRequest, allow(READERS, "view images", repeats=True)]


def _open(visit: AuthenticatedRequest, study_uid: str, version: int) -> Opened:
    with visit.database.read() as session:
        study = study_called(session, study_uid)
        if not 1 <= version <= len(study.published):
            raise HTTPException(404, "the study's results have no such version")
    return open_study(visit.database, Spool(visit.settings.data_dir), study, version)


def _view(grid: Grid) -> dict[str, Any]:
    right, down = grid.column_step, grid.row_step
    return {
        "origins": grid.origins.round(3).tolist(),
        "right": right.tolist(),
        "down": down.tolist(),
        "normal": grid.normal.tolist(),
        "columns": grid.columns,
        "rows": grid.rows,
        "sides": [towards(side) for side in (-down, right, down, -right)],
    }


def _stack(opened: Opened, stack: StackPixels) -> dict[str, Any]:
    return {
        "part": stack.part,
        "modality": stack.modality,
        "frame_of_reference": stack.frame_of_reference,
        "thickness_mm": stack.thickness_mm,
        "missing_slices": stack.grid.missing_slices,
        "plane": stack.plane,
        "numbers": [source.number for source in stack.sources],
        "views": {plane: _view(grid) for plane, grid in stack.views.items()},
        "outlines": [
            {
                "label": outline.label,
                "pipeline": outline.pipeline,
                "colour": outline.colour,
                "centre": outline.centre.tolist(),
                "own": outline.stack is stack,
                "source": f"series {outline.stack.series_number} {outline.stack.part}".strip(),
            }
            for outline in opened.outlines_on(stack)
        ],
    }


@router.get("")
def describe(visit: Looking, study_uid: str, series_uid: str, version: int) -> Response:
    opened = _open(visit, study_uid, version)
    described = {
        "stamp": opened.stamp,
        "stacks": [_stack(opened, stack) for stack in opened.stacks(series_uid)],
        "lacking": opened.lacking(series_uid),
        "elsewhere": opened.outlined_elsewhere(series_uid),
    }
    return JSONResponse(described)


@router.get("/{stack}/{plane}/{index}")
def cut(
    visit: Looking,
    study_uid: str,
    series_uid: str,
    stack: int,
    plane: str,
    index: int,
    version: int,
    stamp: str,
) -> Response:
    """The length of a JSON header in four bytes, the header, then 16 bits for each pixel."""
    opened = _open(visit, study_uid, version)
    if stamp != opened.stamp:
        raise HTTPException(409, "the study's images have changed; load the page again")
    slices = dict(enumerate(opened.stacks(series_uid))).get(stack)
    if not slices or plane not in slices.views or not 0 <= index < slices.views[plane].shape[0]:
        raise HTTPException(404, "the series has no such slice")
    try:
        levels = Levels.of(slices.values(plane, index, visit.settings.data_dir))
    except FileNotFoundError:
        raise InputError(GONE) from None
    contours = [
        [np.round(line, 1).ravel().tolist() for line in o.contours(slices.views[plane], index)]
        for o in opened.outlines_on(slices)
    ]
    header = json.dumps({"low": levels.low, "step": levels.step, "contours": contours}).encode()
    header += b" " * (len(header) % 2)  # the browser reads 16 bits at even places only
    body = len(header).to_bytes(4, "little") + header + levels.pixels.tobytes()
    return Response(body, media_type="application/octet-stream")
