"""Where a reader marked a lesion, checked against the study's own images."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.series.files import BadImage, read_dataset, text
from dicom_node.series.frames import Frame, frames_of
from dicom_node.series.key_image import key_image_of
from dicom_node.series.pixels import Decoder
from dicom_node.triage.verdicts import Place
from pipelines.errors import InputError
from pipelines.geometry.volume import Array
from storage.spool import Spool
from storage.tables.core import Image, Series

MAX_OFF_SLICE_MM = 10  # a point that was picked on a reformat lies between two slices


def _frames(path: Path) -> list[Frame]:
    """Empty if retention has removed the image, or it is no slice."""
    with suppress(FileNotFoundError, BadImage):
        return frames_of(path, read_dataset(path, header_only=True))
    return []


def marked_frame(
    session: Session, spool: Spool, study_uid: str, place: Place
) -> tuple[Frame, Array] | None:
    """With its values. None unless it is an image of this study that can be shown."""
    if not place.instance_uid.isprintable() or not session.get(
        Image, (study_uid, place.instance_uid)
    ):
        return None
    path = spool.image_path(study_uid, place.instance_uid)
    with suppress(FileNotFoundError, BadImage):
        status = path.stat()
        return _decoded(path, place.frame, (status.st_ino, status.st_size, status.st_mtime_ns))
    return None


@lru_cache(maxsize=8)
def _decoded(path: Path, number: int, _version: tuple[int, ...]) -> tuple[Frame, Array] | None:
    """A mark is checked for each preview and for the reading, and then drawn."""
    frames = _frames(path)[number - 1 : number]
    return (frames[0], Decoder().values(frames[0])) if frames else None


def _steps(frame: Frame) -> Array:
    """To the next column, to the next row, and a millimetre off the slice."""
    across, down = (
        frame.orientation[:3] * frame.spacing[1],
        frame.orientation[3:] * frame.spacing[0],
    )
    return np.stack([across, down, frame.normal])


def located(session: Session, spool: Spool, study_uid: str, label: str, place: Place) -> Place:
    """With what the image itself says, whatever the caller gave for that."""
    if (marked := marked_frame(session, spool, study_uid, place)) is None:
        raise InputError(
            f"{label}: the node has no slice {place.instance_uid[:80]!r}, frame {place.frame}, "
            "in this study"
        )
    frame, _ = marked
    header = frame.header
    column, row, off_mm = np.linalg.solve(_steps(frame).T, np.array(place.point) - frame.position)
    is_inside = -0.5 <= column <= header.Columns - 0.5 and -0.5 <= row <= header.Rows - 0.5
    if not (is_inside and abs(off_mm) <= MAX_OFF_SLICE_MM):
        raise InputError(f"{label}: its place lies outside the image that it names")
    image = key_image_of(frame)
    return place.model_copy(
        update={
            "image": image,
            "class_uid": text(header, "SOPClassUID"),
            "frame_of_reference": text(header, "FrameOfReferenceUID") or image.series_uid,
            "pixel": (round(float(column), 2), round(float(row), 2)),
        }
    )


def places_numbered(
    session: Session,
    spool: Spool,
    study_uid: str,
    numbers: tuple[int, int, int],
    pixel: tuple[float, float],
) -> Iterator[Place]:
    """At a column and row of each image that has these series, image and frame numbers."""
    series, image, frame_number = numbers
    rows = session.scalars(select(Series).filter_by(study_uid=study_uid))
    uids = [row.uid for row in rows if row.number.lstrip("0") == str(series).lstrip("0")]
    logged = select(Image.uid).where(Image.study_uid == study_uid, Image.series_uid.in_(uids))
    for uid in session.scalars(logged):
        for frame in _frames(spool.image_path(study_uid, uid)):
            if (frame.tags.number("InstanceNumber"), frame.index + 1) == (image, frame_number):
                point = frame.position + np.array(pixel) @ _steps(frame)[:2]
                yield Place(instance_uid=uid, frame=frame_number, point=point.tolist())
