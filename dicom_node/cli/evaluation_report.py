"""Evaluations as files: a CSV of cases, a self-contained page, and pictures of false positives."""

import base64
from io import BytesIO
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from dicom_node.cli.display import say
from dicom_node.reports import sections
from dicom_node.reports.overlay import draw_overlay
from dicom_node.reports.spreadsheet import write_csv
from pipelines.geometry.components import middle_voxel
from pipelines.geometry.volume import Volume
from pipelines.training.lesions.evaluate import FalsePositive
from pipelines.training.pdac.evaluate import MEASURES, CaseScore, figures, wilcoxon_figures

WORST_CASES = 6
TRUTH_COLOUR, MODEL_COLOUR = (60, 230, 120), (255, 70, 90)
_COLUMNS = ("model", "case", "patient", "split", "not_assessed", "right", "tumour_ml", "outline_ml")


def write_evaluation(scores: dict[str, list[CaseScore]], out: Path) -> list[Path]:
    """`scores` has one model or two, on the same cases. The pictures are of the first."""
    table, page = out / "cases.csv", out / "report.html"
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = (_row(model, each) for model, own in scores.items() for each in own)
        write_csv(file, (*_COLUMNS, *MEASURES), rows)
    first = next(iter(scores.values()))
    wrong_first = sorted(first, key=lambda s: (s.is_right, s.measures.get("dice", 1.0)))
    worst = [s for s in wrong_first if s.has_tumour or s.segmentation.voxels.any()][:WORST_CASES]
    templates = Environment(loader=PackageLoader("dicom_node.cli"), autoescape=True)
    html = templates.get_template("evaluation.html").render(
        summaries={model: figures(own) for model, own in scores.items()},
        tests=wilcoxon_figures(scores),
        cases=first,
        plots=_plots(scores),
        worst=[(each, _overlay(each)) for each in worst],
    )
    page.write_text(html, encoding="utf-8")
    return [table, page]


def _row(model: str, each: CaseScore) -> list[object]:
    case, volumes = each.case, (each.truth.volume_ml, each.segmentation.volume_ml)
    return [
        *(model, case.name, case.patient, case.split, each.not_assessed, int(each.is_right)),
        *(round(ml, 2) for ml in volumes),
        *(round(each.measures[key], 5) if key in each.measures else "" for key in MEASURES),
    ]


def _plots(scores: dict[str, list[CaseScore]]) -> str:
    figure = Figure((13, 3.8), layout="constrained")
    ranked, by_size, volumes = figure.subplots(1, 3)
    for model, own in scores.items():
        cancers = [each for each in own if "dice" in each.measures]
        dices, sizes = [s.measures["dice"] for s in cancers], [s.truth.volume_ml for s in cancers]
        ranked.plot(range(1, len(dices) + 1), sorted(dices), "o-", label=model.replace("$", r"\$"))
        by_size.plot(sizes, dices, "o")
        volumes.plot([s.truth.volume_ml for s in own], [s.segmentation.volume_ml for s in own], "o")
    ranked.set(xlabel="Cases with a tumour, worst first", ylabel="Dice", ylim=(-0.03, 1))
    ranked.legend()
    by_size.set(xlabel="Tumour, ml", ylabel="Dice", ylim=(-0.03, 1))
    volumes.axline((0, 0), slope=1, color="grey", linewidth=1)
    volumes.set(xlabel="Tumour, ml", ylabel="Segmented, ml")
    figure.savefig(content := BytesIO(), format="png")
    return base64.b64encode(content.getvalue()).decode()


def _overlay(each: CaseScore) -> str:
    """Through the tumour's largest section, or that of the false positive."""
    hu, _, grid = each.case.read_scan()
    main = each.truth if each.has_tumour else each.segmentation
    contours = [
        sections.Contour(mask, colour)
        for mask, colour in ((each.truth, TRUTH_COLOUR), (each.segmentation, MODEL_COLOUR))
        if mask.voxels.any()
    ]
    centre, level = np.mean(main.bounds, axis=0), np.array([grid.points(middle_voxel(main))[2]])
    picture = sections.reformatted(Volume.of(hu, grid), contours, "axial", centre, level, False)
    picture.save(content := BytesIO(), "png")
    return base64.b64encode(content.getvalue()).decode()


def draw_false_positives(found: list[FalsePositive], out: Path) -> None:
    for number, (case, volume, lesion) in enumerate(found, 1):
        out.mkdir(parents=True, exist_ok=True)
        picture = out / f"{case.name}-{number}.png"
        draw_overlay(volume, {lesion.kind: lesion.mask}, case.name, True).save(picture)
        size = f"{lesion.mask.volume_ml:.1f} ml"
        say(f"{case.name} has no label for a {lesion.kind} lesion of {size}: {picture}")
