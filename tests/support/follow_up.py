"""One patient's CTs over the years. In each the table, the gland and the cyst lie elsewhere."""

from dataclasses import replace

import numpy as np

from pipelines.clinical import codes, staging
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.clinical.lesion_history import Sighting
from pipelines.findings import Findings, Measurement, ModelId, Segment, Structure
from pipelines.geometry.volume import Grid, Mask
from pipelines.lesions.growth.compare import compare
from storage.tables.core import Study
from tests.support import cases
from tests.support.balls import AXIAL, CENTRES, FIRST, GRADIENT, scan_of

CYST, GLAND = CENTRES[FIRST], np.array([-4.0, 0, -2])
TABLE = np.array([14.0, -30, 100])  # how far a prior's coordinates are from the current study's
DRIFT = np.array([0, 0, 4.0])  # and how much further its cyst is
DUCT, BILE_DUCT = np.array([-11.0, 8, -12]), np.array([-18.0, -10, 10])
SMA = {"Solid lesion 1": np.array([10.0, 12, -16]), "Solid lesion 2": np.array([3.0, 15, 14])}


def ball(grid, centre, radius_mm):
    points = np.stack([grid.slice_points(index) for index in range(grid.shape[0])])
    return Mask.of(np.linalg.norm(points - centre, axis=-1) < radius_mm, grid)


def images_of(uid, day, table=0, number=1, grid=AXIAL, **tags):
    """One place in the body has one value in every study."""
    moved = Grid(grid.origins + table, grid.row_step, grid.column_step, grid.rows, grid.columns)
    patient = {"PatientID": uid.split(".")[0], "StudyDate": day, "FrameOfReferenceUID": f"{uid}.99"}
    intercept = {"RescaleIntercept": float(-GRADIENT @ (table * np.ones(3)))}
    return scan_of(moved, uid, number, **patient | intercept | tags)


def finding_cyst(size_mm, table=0, drift=0):
    def assess(scan, _others):
        grid, centre = scan.volume.grid, CYST + table + drift
        sighting = Sighting(
            offset_mm=tuple(CYST + drift - GLAND), long_axis_mm=size_mm, slice_step_mm=2
        )
        (growth,) = compare([sighting], scan.patient.history, "cystic")
        size = (Measurement(codes.LONG_AXIS, size_mm),)
        kind, mask = (codes.MASS, codes.ABNORMAL_STRUCTURE), ball(grid, centre, size_mm / 2)
        segment = Segment(FIRST, *kind, size, mask, (70, 220, 255), point=centre)
        lesion = Lesion(label=FIRST, kind="cystic", sighting=sighting, growth=growth)
        return Findings(
            (segment,) if size_mm else (),
            (),
            (ModelId("finder", "1"),),
            gland=ball(grid, GLAND + table, 9),
            concerns=Concerns(lesions=[lesion] if size_mm else []),
        )

    return assess


def finding_tumours(scan, _others):
    """Two on one artery, and both ducts."""
    grid, kind = scan.volume.grid, (codes.MASS, codes.ABNORMAL_STRUCTURE)
    structures = []
    for (label, point), centre, degrees in zip(
        SMA.items(), CENTRES.values(), (120, 45), strict=True
    ):
        contact = Measurement(staging.CONTACTS[staging.SMA], degrees, point=point)
        measured = (Measurement(codes.LONG_AXIS, 14), contact)
        structures.append(Segment(label, *kind, measured, ball(grid, centre, 7), (255, 70, 90)))
    for label, code, mm, point in (
        ("Pancreatic duct", codes.PANCREATIC_DUCT, 7, DUCT),
        ("Bile duct", codes.BILE_DUCT, 11, BILE_DUCT),
    ):
        calibre = (Measurement(codes.CALIBRE, mm),)
        structures.append(Structure(label, code, codes.ANATOMICAL_STRUCTURE, calibre, point=point))
    lesions = [Lesion(label=label, kind="solid") for label in SMA]
    concerns = Concerns(lesions=lesions, dilated_duct="It is dilated.")
    return Findings(tuple(structures), (), (ModelId("finder", "1"),), concerns=concerns)


def add_prior(site, uid, day, cyst_mm=None, **tags):
    """It has no case and no SEG. Without `cyst_mm` it is only filed; with 0 it has no cyst."""
    node = cases.Site(site.settings.data_dir.parent, images=images_of(uid, day, TABLE, **tags))
    with site.database.write() as session:
        session.get_one(Study, uid).is_prior = True
    return node if cyst_mm is None else node.analyse(pcn=finding_cyst(cyst_mm, TABLE, DRIFT))


def add_current(site, uid, more_images=()):
    images = [*images_of(uid, "20260101", StudyDescription="CT pancreas"), *more_images]
    return site.add_case(uid, images=images, pcn=finding_cyst(14))


def other_phases(uid):
    """A scout, an arterial phase in thick slices, and a series of two passes."""
    thick = replace(AXIAL, origins=AXIAL.origins[::2])

    def series(number, grid=thick, **tags):
        return images_of(uid, "20260101", 0, number, grid, **tags)

    def after_injection(time, acquisition):
        tags = {"AcquisitionTime": time, "AcquisitionNumber": acquisition}
        return series(4, ContrastBolusStartTime="100000", **tags)

    return [
        *series(2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesDescription="Topogram")[
            :2
        ],
        *series(3, SeriesDescription="Abdomen art 4 mm", RescaleIntercept=100),
        *after_injection("100110", 1),
        *after_injection("100400", 2),
    ]
