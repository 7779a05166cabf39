"""Saving a study's one report as DICOM files, in the order that they are to be sent."""

from collections.abc import Callable
from pathlib import Path

from pydicom import Dataset

from dicom_node.config.settings import Settings
from dicom_node.reports import series_info
from dicom_node.reports.content import ReportContent
from dicom_node.reports.figures import figures_of
from dicom_node.reports.measurement_sr import build_measurement_sr, evidence_for
from dicom_node.reports.pictures import PDF_FILE, draw_pictures, write_pictures
from dicom_node.reports.seg import build_seg
from dicom_node.reports.series_info import SeriesInfo
from dicom_node.reports.summary_sr import build_summary_sr
from dicom_node.results.study_result import SavedObject
from dicom_node.results.summary import Summary
from dicom_node.series.stacks import Stack
from pipelines.catalogue import TITLES
from pipelines.geometry.volume import Volume
from pipelines.timing import Timings


def remove_report(out: Path) -> None:
    """What an earlier try left must not pass for a part of this one."""
    stems = [series.file for series in series_info.ALL_SERIES]
    # Earlier releases wrote a report for each pipeline.
    stems += [f"{pipeline}-{kind}" for pipeline in TITLES for kind in ("seg", "sr", "key")]
    for stem in stems:
        for stale in (out / f"{stem}.dcm", *out.glob(f"{stem}-[0-9]*.dcm")):
            stale.unlink(missing_ok=True)
    (out / PDF_FILE).unlink(missing_ok=True)


def write_report(
    summary: Summary,
    content: ReportContent,
    volume_of: Callable[[Stack], Volume],
    info: SeriesInfo,
    settings: Settings,
    timings: Timings,
    plain_pdf: bool = False,
) -> list[SavedObject]:
    saved = []
    segs: list[tuple[Stack, Dataset]] = []
    tracking_uids: dict[tuple[str, str], str] = {}
    with timings.stage("seg"):
        for series, by_stack in (
            (series_info.ANATOMY_SEG, content.anatomy),
            (series_info.FINDINGS_SEG, content.findings),
        ):
            for number, (stack, segments) in enumerate(by_stack.items(), 1):
                attributes = info.attributes(series, (number, len(by_stack)))
                seg = build_seg(
                    segments,
                    stack,
                    content.models_on(stack),
                    tracking_uids,
                    settings.results.omit_empty_frames,
                    attributes,
                )
                saved.append(info.save(seg, series, number if number > 1 else 0))
                del seg.PixelData  # only its header is cited
                segs.append((stack, seg))
    with timings.stage("sr"):
        evidence = evidence_for(content, segs)
        measurements = build_measurement_sr(content, segs, evidence, info)
        saved.append(info.save(measurements, series_info.MEASUREMENT_SR))
        report = build_summary_sr(summary, evidence, info)
        saved.append(info.save(report, series_info.SUMMARY_SR))
    with timings.stage("key images"):
        figures = figures_of(content, summary, volume_of)
        pictures = draw_pictures(summary, figures, info.header, settings, plain_pdf)
        saved += write_pictures(pictures, summary, info, settings, plain_pdf)
    return saved
