"""Scans whose values tell the place, with balls of known size outlined on them."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from dicom_node.config.routing import Routing, T2Rule
from dicom_node.series.convert import decimals
from pipelines.clinical import codes
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.findings import Findings, Measurement, ModelId, OtherScan, SegmentInViews
from pipelines.geometry.volume import Grid, Mask
from tests.support import cases
from tests.support.images import image

GRADIENT = np.array([7.0, -11.0, 17.0])  # for each mm, so that any flip or swap shows
FIRST, SECOND = "Cystic lesion 1", "Cystic lesion 2"
CENTRES, RADIUS_MM = {FIRST: np.array([6.0, -4, 3]), SECOND: np.array([-12.0, 6, -8])}, 7.0
AXIAL = Grid.regular((20, 45, 37), np.array([-25, -22, -20]), np.diag([1.4, 1.0, 2.0])[::-1])
CORONAL = Grid.regular(
    (14, 41, 39), np.array([-26, -20, 24]), np.array([(0, 3, 0), (0, 0, -1.2), (1.3, 0, 0)])
)
T2 = {
    "SOPClassUID": "1.2.840.10008.5.1.4.1.1.4",
    "Modality": "MR",
    "StudyDescription": "MR ADPKD",
    "SeriesDescription": "T2 HASTE",
    "ScanningSequence": "SE",
    "EchoTime": 90,
    "RepetitionTime": 1200,
    "RescaleIntercept": 1000,
}


def scan_of(grid, study_uid, number=1, **tags):
    step_mm, row_mm, column_mm = grid.spacing_mm
    tags = {
        "StudyInstanceUID": study_uid,
        "SeriesInstanceUID": f"{study_uid}.{number}",
        "SeriesNumber": number,
        "ImageOrientationPatient": decimals(
            [*grid.column_step / column_mm, *grid.row_step / row_mm]
        ),
        "PixelSpacing": decimals([row_mm, column_mm]),
        "SliceThickness": round(step_mm, 2),
    } | tags
    return [
        image(
            0,
            index + 1,
            np.rint(grid.slice_points(index) @ GRADIENT).astype(np.int16),
            ImagePositionPatient=decimals(origin),
            **tags,
        )
        for index, origin in enumerate(grid.origins)
    ]


def ball(label, grid):
    points = np.stack([grid.slice_points(index) for index in range(grid.shape[0])])
    return Mask.of(np.linalg.norm(points - CENTRES[label], axis=-1) < RADIUS_MM, grid)


def outlining(kind, second_on_other=False):
    """In place of a pipeline. The first ball is on each scan used, the second on the last."""

    def assess(scan, others):
        grids = [scan.volume.grid, *(o.volume.grid for o in (others if second_on_other else ()))]
        size = (Measurement(codes.LONG_AXIS, 2 * RADIUS_MM),)
        segments = [
            SegmentInViews(
                label,
                codes.MASS,
                codes.ABNORMAL_STRUCTURE,
                size,
                ball(label, on[0]),
                (70, 220, 255),
                tuple(ball(label, grid) for grid in on[1:]),
            )
            for label, on in ((FIRST, grids), (SECOND, grids[-1:]))
        ]
        return Findings(
            tuple(segments),
            (),
            (ModelId("finder", "1"),),
            concerns=Concerns(lesions=[Lesion(label=label, kind=kind) for label in CENTRES]),
            other_scans=tuple(OtherScan(grid, True, "a further plane") for grid in grids[1:]),
        )

    return assess


def add_mr_case(site, uid):
    axial = replace(AXIAL, origins=AXIAL.origins * (1, 1, 1.5))
    images = scan_of(axial, uid, 1, **T2) + scan_of(CORONAL, uid, 2, **T2)
    node = cases.Site(site.settings.data_dir.parent, images=images)
    with patch.object(Routing, "enabled", lambda _: {"adpkd": T2Rule()}):
        return node.analyse(adpkd=outlining("cystic on MR", second_on_other=True))


class Looking:
    """One series, as the case page asks for it."""

    def __init__(self, browser, study_uid, number=1):
        self.browser, self.path = browser, f"/cases/{study_uid}/series/{study_uid}.{number}"
        self.series = browser.get(self.path, params={"version": 1}).raise_for_status().json()
        self.stack = self.series["stacks"][0]

    def grid(self, plane):
        view = self.stack["views"][plane]
        vectors = (np.array(view[key]) for key in ("origins", "down", "right"))
        return Grid(*vectors, view["rows"], view["columns"])

    def ask(self, plane, index):
        asked = {"version": 1, "stamp": self.series["stamp"]}
        return self.browser.get(f"{self.path}/0/{plane}/{index}", params=asked)

    def cut(self, plane, index):
        """The values, NaN where blank, and each outline's points in the patient."""
        body, grid = self.ask(plane, index).raise_for_status().content, self.grid(plane)
        end = 4 + int.from_bytes(body[:4], "little")
        header = json.loads(body[4:end])
        levels = np.frombuffer(body[end:], "<u2").reshape(grid.shape[1:])
        values = np.where(levels == 0xFFFF, np.nan, header["low"] + header["step"] * levels)
        steps = np.stack([grid.column_step, grid.row_step])
        return values, {
            outline["label"]: grid.origins[index] + np.concatenate(lines).reshape(-1, 2) @ steps
            for outline, lines in zip(self.stack["outlines"], header["contours"], strict=True)
            if lines
        }
