"""What must be true at the end. Each function yields the promises that it finds broken."""

import re
from collections import Counter
from collections.abc import Iterator

from benchmarks.campaign.pacs import Pacs, Stored
from benchmarks.campaign.site import Site
from storage.tables.core import Study, StudyStatus

# What Python itself prints in a child whose parent was killed in the act of starting it.
_ORPHANED = re.compile(
    r"Traceback .*\n(?:  .*\n){4,5} +preparation_data = .*\n(?:  .*\n)?EOFError: Ran out of input"
)


def audit(site: Site, poisons: dict[str, bool]) -> Iterator[str]:
    for pacs in (site.pacs, site.clinic):
        yield from _images(site, pacs)
        yield from _holdings(pacs)
        for study_uid in pacs.acknowledged:
            for problem in _study(site, pacs, study_uid, poisons.get(study_uid)):
                yield f"study {study_uid} {problem}"
    for process in site.processes:
        output = _ORPHANED.sub("", "".join(process.lines))
        for entry in re.split(r"^(?=\d{4}-\d\d-\d\d )", output, flags=re.M):
            # An outage or a full disk may be logged with one; nothing else may.
            if "Traceback" in entry and not re.search("^(Operational|OS)Error", entry, re.M):
                yield f"{process.name} logged an unexpected error: {entry}"
    for worker in site.workers:
        if not worker.attempts:
            yield f"worker {worker.name} never had a study"


def _images(site: Site, pacs: Pacs) -> Iterator[str]:
    for study_uid, images in pacs.acknowledged.items():
        for image_uid, sent in images.items():
            path = site.spool.image_path(study_uid, image_uid)
            if not (path.exists() and path.read_bytes().endswith(sent)):
                yield f"the acknowledged image {image_uid} is lost or changed"


def _reported_on(pacs: Pacs, report: Stored) -> frozenset[str]:
    return frozenset(pacs.acknowledged[report.study_uid]).intersection(report.cites or ())


def _holdings(pacs: Pacs) -> Iterator[str]:
    """Judged by what the PACS has alone, without the node's log."""
    for instance_uid, objects in pacs.stored.items():
        if len(objects) > 1:
            yield f"{len(objects)} different objects came as {instance_uid}"
    stored = (one for objects in pacs.stored.values() for one in objects)
    reports = Counter((s.study_uid, _reported_on(pacs, s)) for s in stored if s.cites is not None)
    for (study_uid, _), count in reports.items():
        if count > 1:
            yield f"the same images of study {study_uid} were reported {count} times"


def _study(site: Site, pacs: Pacs, study_uid: str, kills_worker: bool | None) -> Iterator[str]:
    held = {
        uid for uid, objects in pacs.stored.items() for o in objects if o.study_uid == study_uid
    }
    with site.database.read() as session:
        study = session.get_one(Study, study_uid)
        if study.images != site.images_in_a_study:
            yield f"is logged with {study.images} images"
        if kills_worker is not None:
            cause = "taken down" if kills_worker else "in a row"
            if study.status != StudyStatus.FAILED or cause not in study.reason or held:
                yield f"is poisoned, but {study.status} ({study.reason}) with {len(held)} objects"
            return
        if study.status != StudyStatus.SENT:
            yield f"is {study.status}: {study.reason}"
            return
        # A pause in its images can make an earlier version, of the part that had come.
        versions = [{saved.instance_uid for saved in run.objects} for run in study.published]
        if not versions[-1] <= held:
            yield f"lacks {len(versions[-1] - held)} objects at the PACS"
        if strays := held.difference(*versions):
            yield f"has {len(strays)} objects at the PACS that the log does not know"
        if len({run.source_hash for run in study.published}) < len(versions):
            yield "has two versions from the same images"
        last = study.published[-1]
        attempts = list((site.spool.root / "results" / study_uid).glob(f"{last.id}-*"))
        if not site.workers and len(attempts) != 1:  # a thawed worker may yet leave one
            yield f"has {len(attempts)} result folders for one run"
    current = (one for uid in versions[-1] & held for one in pacs.stored[uid])
    cited = [_reported_on(pacs, one) for one in current if one.cites is not None]
    if cited != [frozenset(pacs.acknowledged[study_uid])]:
        yield "has not exactly one current report on all its images"
