"""The studies that are open in the viewer. Each series is read when it is first asked for."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import select

from dicom_node.series.files import BadImage, read_dataset
from dicom_node.series.frames import frames_of
from dicom_node.series.stacks import build_stacks
from dicom_node.web.viewer.segments import ViewerSegment, read_segments
from dicom_node.web.viewer.series_tags import SeriesTags, read_series_tags
from dicom_node.web.viewer.slices import StackPixels
from pipelines.errors import InputError
from storage import VERIFIED
from storage.database import Database
from storage.identity import conflicting
from storage.spool import Spool
from storage.studies import identities_in
from storage.tables.core import Image, ResultObject, Run, Study

T = TypeVar("T")
MAX_STUDIES = 8
IMAGES_REMOVED = (
    "these images are no longer on the node; read them in the PACS, or have the study sent again"
)
REMOVED_BY_RETENTION = (
    "retention has removed this study's images from the node; see them in the PACS"
)


class ViewerStudy:
    """A study's images as they are now, with the segments of one version of its results."""

    def __init__(self, database: Database, spool: Spool, uid: str, version: int, stamp: str):
        self.stamp = stamp
        self._database, self._spool, self._uid, self._version = database, spool, uid, version
        self._cache: dict[object, Any] = {}
        self._locks: dict[object, threading.Lock] = {}

    def _once(self, make: Callable[..., T], *arguments: object) -> T:
        """Requests come several at a time. One does the work, and those that need it wait."""
        key = (make.__name__, *arguments)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._cache:
                self._cache[key] = make(*arguments)
            return cast(T, self._cache[key])

    def stacks(self, series_uid: str) -> list[StackPixels]:
        if not (paths := self._once(self._paths).get(series_uid)):
            raise InputError("the study has no such series")
        if stacks := self._once(self._stacks, series_uid):
            return stacks
        if any(path.exists() for path in paths):
            raise InputError("this series is not a stack of slices; see it in the PACS")
        raise InputError(IMAGES_REMOVED)

    def tags(self, series_uid: str) -> SeriesTags:
        return self._once(self._tags, series_uid)

    def lacking(self, series_uid: str) -> int:
        """How many of the series' logged images are in none of its stacks."""
        shown = {source.path for stack in self.stacks(series_uid) for source in stack.sources}
        return len(self._once(self._paths)[series_uid]) - len(shown)

    def segments_on(self, stack: StackPixels) -> list[ViewerSegment]:
        """Its own, then those of other stacks in its frame of reference, which are unregistered."""
        segments = self._once(self._segments)
        chosen = {o.label: o for o in segments if o.stack is stack}
        for segment in segments if stack.frame_of_reference else ():
            if segment.stack.frame_of_reference == stack.frame_of_reference:
                chosen.setdefault(segment.label, segment)
        return list(chosen.values())

    def segmented_elsewhere(self, series_uid: str) -> dict[str, str]:
        """For each label that only other series of this modality have, the first of them."""
        modality = self.stacks(series_uid)[0].modality
        comparable = [o for o in self._once(self._segments) if o.stack.modality == modality]
        here = {o.label for o in comparable if o.stack.series_uid == series_uid}
        return {o.label: o.stack.series_uid for o in reversed(comparable) if o.label not in here}

    def _paths(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        with self._database.read() as session:
            if conflicting(list(identities_in(session, self._uid))):
                raise InputError("the study has images of several patients, so none is shown")
            logged = select(Image.series_uid, Image.uid).filter_by(study_uid=self._uid)
            for series_uid, image_uid in session.execute(logged):
                paths[series_uid].append(self._spool.image_path(self._uid, image_uid))
        return dict(paths)

    def _tags(self, series_uid: str) -> SeriesTags:
        paths = self._once(self._paths).get(series_uid)
        return read_series_tags(paths) if paths else SeriesTags()

    def _stacks(self, series_uid: str) -> list[StackPixels]:
        frames = []
        for path in self._once(self._paths).get(series_uid, ()):
            with suppress(FileNotFoundError, BadImage):  # `lacking` counts them
                frames += frames_of(path, read_dataset(path, header_only=True))
        return [StackPixels.of(stack) for stack in build_stacks(frames) if not stack.defect]

    def _segments(self) -> list[ViewerSegment]:
        segs = (
            select(Run.id, Run.attempt, ResultObject.file)
            .join(Run.objects)
            .where(Run.study_uid == self._uid, Run.version == self._version)
            .where(ResultObject.kind == "seg", ResultObject.pipeline != VERIFIED)
        )
        with self._database.read() as session:
            rows = session.execute(segs.order_by(ResultObject.id)).all()
        segments = []
        for run_id, attempt, file in rows:
            path = self._spool.result_folder(self._uid, run_id, attempt) / file
            with suppress(FileNotFoundError):  # the page names a lesion that has no segment
                segments += read_segments(path, partial(self._once, self._stacks))
        return segments


_cached_study = lru_cache(maxsize=MAX_STUDIES)(ViewerStudy)


@lru_cache(maxsize=MAX_STUDIES)
def _contents(spool: Spool, study_uid: str, _modified_ns: int) -> str:
    """Hashes the files' times, since the folder's also changes on an identical resend."""
    files = sorted((uid, file.st_mtime_ns) for uid, file in spool.images(study_uid).items())
    return hashlib.sha256(repr(files).encode()).hexdigest()


def open_study(database: Database, spool: Spool, study: Study, version: int) -> ViewerStudy:
    """Its `stamp` changes when an image is received, corrected or removed."""
    if (modified_ns := spool.modified_ns(study.uid)) is None:
        raise InputError(REMOVED_BY_RETENTION if study.images_removed else IMAGES_REMOVED)
    state = repr((_contents(spool, study.uid, modified_ns), study.images, study.last_received))
    stamp = hashlib.sha256(state.encode()).hexdigest()[:12]
    return _cached_study(database, spool, study.uid, version, stamp)
