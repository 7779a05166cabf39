"""A study's summary. It needs only what the log keeps, so a stored result can be summarised too."""

from collections.abc import Iterator, Mapping, Sequence

from dicom_node.results.assignment import (
    BILE_CALIBRE,
    CALIBRE,
    LONG_AXIS,
    Assignment,
    Lane,
    Subject,
    on_mr,
)
from dicom_node.results.study_result import PipelineResult
from dicom_node.results.summary import Statement, Summary
from dicom_node.summary.lesion import ReportedLesion, listed, lower, printed, upper
from dicom_node.triage import wording
from dicom_node.triage.conclusion import Conclusion, Finding
from dicom_node.triage.floors import stigmata
from dicom_node.triage.lanes import BILE_DUCT, DUCT, GLAND, SEEKERS
from dicom_node.triage.verdicts import CYSTIC, Diagnosis, Outcome
from pipelines.catalogue import TITLES, modality_of
from pipelines.clinical.codes import VOLUME
from pipelines.clinical.structures import PARTS
from pipelines.findings import FOUND, NONE_FOUND

Results = Mapping[str, PipelineResult]
MAX_MR_CYSTS = 3  # in the impression; the findings have all
STANDING_LIMIT = "Lymph nodes, metastases and the other organs were not assessed."
_SIGNS = {
    "double_duct_sign": "double-duct sign",
    "cut_off": "abrupt duct cut-off",
}


def summarise(
    results: Results, assignment: Assignment, conclusion: Conclusion | None = None
) -> Summary:
    """With a `conclusion`, as the readers left it: corrected, and without what they rejected."""
    readings = {f.proposed.label: f for f in conclusion.findings} if conclusion else {}
    subjects = [f.corrected for f in readings.values()] if conclusion else assignment.subjects
    subjects = sorted(subjects, key=lambda s: _gravity(s, readings.get(s.label), assignment))
    lesions = {
        s.label: ReportedLesion(
            s,
            PipelineResult(status="not_assessed") if s.kind == "added" else results[s.pipeline],
            readings.get(s.label),
            _shows_class(s, assignment) and not conclusion,
            assignment.urgent,
        )
        for s in subjects
        if s.kind not in ("duct", "unmarked") and not _is_rejected(readings.get(s.label))
    }
    duct = next((subject for subject in subjects if subject.kind == "duct"), None)
    has_mass = any(_is_mass(subject, readings.get(subject.label)) for subject in subjects)
    rejected = [finding.proposed for finding in conclusion.rejected] if conclusion else []

    impression = []
    for subject in subjects:
        reading = readings.get(subject.label)
        if lesion := lesions.get(subject.label):
            impression.append(_lesion(lesion))
        elif subject is duct and not _is_rejected(reading):
            impression.append(_duct(subject, reading, results, has_mass))
        elif reading and _is_rejected(reading):
            result = results.get(subject.pipeline)
            image = ReportedLesion(subject, result).image if result else None
            impression.append(Statement(sentences=[wording.without_lesion(reading)], image=image))
        elif reading:
            found = f"Found in reading, and not marked by the node: {reading.verdict}"
            impression.append(Statement(sentences=[found, wording.next_step(reading)]))
    if not conclusion:
        impression = [*_fewer_mr_cysts(impression, subjects), *_bile_duct(results, duct)]
    is_clear = not impression
    impression += _searches(results, assignment, is_clear)

    described, duct_reading = list(lesions.values()), readings.get(DUCT)
    # On MR, the gland's numbers count the cysts, and the remarks may rest on there being one.
    miscounting = {subject.pipeline for subject in rejected if subject.kind == "cystic on MR"}
    standing = {name: result for name, result in results.items() if name not in miscounting}
    findings = [
        *(lesion.details() for lesion in described),
        *([] if conclusion else _other_kinds(results, assignment)),
        *([] if _is_rejected(duct_reading) else _ducts(results, duct, duct_reading)),
        *filter(None, (lesion.vessels() for lesion in described)),
        *filter(None, (lesion.comparison() for lesion in described)),
        *_gland(standing, any(lesion.subject.kind != "cystic on MR" for lesion in described)),
    ]
    shown = [r for r in results.values() if r.is_assessed] or results.values()
    limits = list(dict.fromkeys(_limits(results, assignment)))
    if limits and rejected:  # the pipelines wrote them before the reading
        labels = ", ".join(subject.label for subject in rejected)
        limits.insert(0, f"Disregard any limit that bears on what was REJECTED: {labels}.")
    return Summary(
        impression=impression,
        remarks=[remark for result in standing.values() for remark in result.remarks],
        next_step=wording.outcome_in_words(conclusion) if conclusion else assignment.next_step,
        findings=findings,
        limits=[*limits, STANDING_LIMIT],
        triage="" if conclusion else assignment.statement,
        models=list(dict.fromkeys(model for result in shown for model in result.models)),
        urgent=conclusion.is_urgent if conclusion else assignment.urgent,
    )


def _is_rejected(reading: Finding | None) -> bool:
    return reading is not None and reading.outcome == Outcome.NO_LESION


def _is_mass(subject: Subject, reading: Finding | None) -> bool:
    """The readers' verdict overrules the node's kind."""
    diagnosis = reading.verdict.diagnosis if reading else None
    if diagnosis in (Diagnosis.SOLID, Diagnosis.NEUROENDOCRINE):
        return True
    is_overruled = diagnosis in (*CYSTIC, Diagnosis.NO_LESION)
    return subject.kind in ("solid", "indeterminate") and not is_overruled


def _denies_obstruction(reading: Finding | None) -> bool:
    return reading is not None and reading.verdict.diagnosis == Diagnosis.DUCT


def _shows_class(subject: Subject, assignment: Assignment) -> bool:
    classed = subject.classification
    return classed is not None and (classed.validated or assignment.trusts_unvalidated)


def _gravity(
    subject: Subject, reading: Finding | None, assignment: Assignment
) -> tuple[int, bool, bool, bool]:
    """Lower is graver. Ties keep the order of the triage's lanes."""
    classed = subject.classification if _shows_class(subject, assignment) and not reading else None
    return (
        list(Outcome).index(reading.outcome) if reading else 0,
        not (subject.kind in ("solid", "indeterminate") or subject.obstruction),
        not (stigmata(subject) or (classed and classed.cyst_class == "malignant")),
        not any(item.status == "present" for item in subject.criteria),
    )


def _lesion(lesion: ReportedLesion) -> Statement:
    sentences = [lesion.headline(), *lesion.gravest_facts()]
    if reading := lesion.reading:
        sentences[0] += f": {reading.verdict}"
        marks = [f"{name} ({v.place.image})" for name, v in reading.opinions if v.place]
        sentences += [f"Not found by the AI; marked by {' and '.join(marks)}"] if marks else []
        sentences += wording.size_source(reading, LONG_AXIS)
        sentences += [*wording.corrections(reading), wording.next_step(reading)]
    return Statement(label=lesion.subject.label, sentences=sentences, image=lesion.image)


def _fewer_mr_cysts(impression: list[Statement], subjects: Sequence[Subject]) -> list[Statement]:
    """The largest stay, as the pipeline numbers them by size."""
    rest = [subject.label for subject in subjects if subject.kind == "cystic on MR"][MAX_MR_CYSTS:]
    if len(rest) < 2:
        return impression
    more = Statement(sentences=[f"{len(rest)} smaller cysts on T2, which the findings list"])
    return [*(each for each in impression if each.label not in rest), more]


def _duct(duct: Subject, reading: Finding | None, results: Results, has_mass: bool) -> Statement:
    result = results[duct.pipeline]
    calibres = ", ".join(
        f"{name} {printed(duct.measurements[key], duct.terms[key])}"
        for key, name in ((CALIBRE, "pancreatic duct"), (BILE_CALIBRE, "bile duct"))
        if key in duct.measurements
    )
    if duct.obstruction and not _denies_obstruction(reading):
        seen = result.assessments.get(DUCT, {})
        signs = " and ".join(words for key, words in _SIGNS.items() if seen.get(key) == FOUND)
        sentences = [f"{upper(signs or 'sign of obstruction')}: {calibres}"]
        if not has_mass:
            search = _searched(results).get("pdac")
            was_sought = search and not search.concerns.doubts
            mass = "No mass was identified, but an" if was_sought else "An"
            sentences.append(
                f"{mass} obstructing tumour of the pancreas or ampulla is not excluded"
            )
    else:
        sentences = [f"Duct dilatation: {calibres}"]
        sentences += ["The sign of obstruction is REJECTED"] if duct.obstruction else []
    if reading:
        sentences += [
            f"Read as: {reading.verdict}",
            *wording.size_source(reading, CALIBRE),
            *wording.corrections(reading),
            wording.next_step(reading),
        ]
    return Statement(label=DUCT, sentences=sentences, image=result.key_images.get(DUCT))


def _measuring(results: Results, label: str, first: str = "") -> PipelineResult | None:
    """Pipelines that took different series may each have a value. The triage's has priority."""
    in_order = sorted(results, key=lambda name: (name != first, list(TITLES).index(name)))
    having = (results[name] for name in in_order if label in results[name].measurements)
    return next(having, None)


def _bile_duct(results: Results, duct: Subject | None) -> Iterator[Statement]:
    result = _measuring(results, BILE_DUCT)
    is_named = duct is not None and BILE_CALIBRE in duct.measurements
    if result and not is_named and result.assessments.get(BILE_DUCT, {}).get("dilatation") == FOUND:
        calibre = printed(result.measurements[BILE_DUCT][CALIBRE], result.terms[CALIBRE])
        sentences = [f"Dilated bile duct, {calibre}"]
        yield Statement(
            label=BILE_DUCT, sentences=sentences, image=result.key_images.get(BILE_DUCT)
        )


def _searched(results: Results) -> Results:
    return {name: r for name, r in results.items() if name in SEEKERS and r.is_assessed}


def _searches(results: Results, assignment: Assignment, is_clear: bool) -> Iterator[Statement]:
    """What was not found, and what was not assessed. `is_clear`: there is no other statement."""
    searched = _searched(results)
    if assignment.lane == Lane.NO_LESION:
        on_ct = [result for name, result in searched.items() if modality_of(name) == "CT"]
        ducts = {result.assessments.get(GLAND, {}).get("duct_dilatation") for result in on_ct}
        what = "lesion or duct dilatation" if is_clear and ducts == {NONE_FOUND} else "lesion"
        none = f"No pancreatic {what} detected" if on_ct else "No pancreatic cyst detected on T2"
        missed = "a small tumour" if on_ct else "a small cyst. Solid masses were not assessed"
        yield Statement(sentences=[f"{none}. This does not exclude {missed}"])
    for name, result in searched.items():
        sought = SEEKERS[name][1]
        if result.concerns.doubts and not result.concerns.lesions:
            yield Statement(sentences=[f"{upper(sought)} were not assessed in the whole gland"])
        elif assignment.lane == Lane.NOT_ASSESSED:
            yield Statement(sentences=[f"No {sought} detected. This does not exclude a small one"])
    if assignment.lane == Lane.NOT_ASSESSED and not searched and not assignment.not_assessed:
        yield Statement(sentences=["Lesions were not assessed, so none is excluded"])
    if assignment.not_assessed:
        yield Statement(
            sentences=[f"Not assessed, so not excluded: {', '.join(assignment.not_assessed)}"]
        )


def _other_kinds(results: Results, assignment: Assignment) -> Iterator[Statement]:
    """Beside a finding, the searches that found nothing. An indeterminate lesion may be either."""
    kinds = {subject.kind for subject in assignment.subjects}
    if kinds and not kinds & {"indeterminate", "unmarked"}:
        for name, result in _searched(results).items():
            if not result.concerns.lesions and not result.concerns.doubts:
                sentences = ["none detected, which does not exclude a small one"]
                yield Statement(label=upper(SEEKERS[name][1]), sentences=sentences)


def _ducts(results: Results, duct: Subject | None, reading: Finding | None) -> Iterator[Statement]:
    as_read = duct.measurements if duct else {}
    is_denied = duct is not None and duct.obstruction and _denies_obstruction(reading)
    for label, key in ((DUCT, CALIBRE), (BILE_DUCT, BILE_CALIBRE)):
        if result := _measuring(results, label, duct.pipeline if duct and label == DUCT else ""):
            calibre = as_read.get(key, result.measurements[label][CALIBRE])
            sentences = [f"{printed(calibre, result.terms[CALIBRE])} at its widest"]
            cut_off = result.assessments.get(label, {}).get("cut_off")
            if cut_off and not is_denied:
                sentences[0] += f"; abrupt cut-off: {cut_off}"
            if reading and key in as_read:
                sentences.append(f"Measured {wording.source_of(reading, key)}")
            yield Statement(label=label, sentences=sentences, image=result.key_images.get(label))


def _gland(results: Results, has_ct_lesion: bool) -> Iterator[Statement]:
    has_ct = any(r.is_assessed and modality_of(name) == "CT" for name, r in results.items())
    for result in results.values():
        values = result.measurements.get(GLAND, {})
        image = result.key_images.get(GLAND)
        if VOLUME.key in values:
            parts = {part: result.measurements[f"{GLAND} {part}"][VOLUME.key] for part in PARTS}
            term = result.terms[VOLUME.key]
            each = ", ".join(f"{part} {printed(ml, term)}" for part, ml in parts.items())
            sentences = [f"{printed(values[VOLUME.key], term)}; {each}"]
            sentences += ["These volumes include any lesion and the duct"] if has_ct_lesion else []
            yield Statement(label=GLAND, sentences=sentences, image=image)
        elif values:  # the counts of cysts on T2
            label = on_mr(GLAND) if has_ct else GLAND
            yield Statement(label=label, sentences=[listed(values, result.terms)], image=image)
    phases = {
        f"{phase}, series {image.series_number}" if image and image.series_number else phase: None
        for result in results.values()
        for image in [result.key_images.get(GLAND)]
        if (phase := result.assessments.get(GLAND, {}).get("phase"))
    }
    if phases:
        yield Statement(label="Phase", sentences=["; ".join(phases)])


def _limits(results: Results, assignment: Assignment) -> Iterator[str]:
    """A pipeline for another modality is not missed, unless nothing at all was assessed."""
    missed = [name for name, (_, sought) in SEEKERS.items() if sought in assignment.not_assessed]
    assessed = [name for name, result in results.items() if result.is_assessed]
    modalities = set(map(modality_of, [*missed, *assessed]))
    silent: dict[str, list[str]] = {}
    for name, result in results.items():
        if not result.is_assessed and (modality_of(name) in modalities or not modalities):
            why = "the analysis failed" if result.status == "failed" else result.reason or ""
            silent.setdefault(why, []).append(lower(TITLES[name]))
    yield from (f"Not assessed ({', '.join(titles)}): {why}." for why, titles in silent.items())
    for result in results.values():
        yield from result.limits or (f"{upper(doubt)}." for doubt in result.concerns.doubts)
