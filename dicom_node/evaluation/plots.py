"""The report's plots, each as a PNG in base64."""

import base64
from collections.abc import Mapping
from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from dicom_node.evaluation.accuracy import Accuracy
from pipelines.training.metrics import Estimate


def encoded(figure: Figure) -> str:
    figure.savefig(content := BytesIO(), format="png")
    return base64.b64encode(content.getvalue()).decode()


def roc_and_calibration(accuracies: Mapping[str, Accuracy]) -> str | None:
    """Of those that have an AUC. The bars are 95 % intervals."""
    if not (scored := {name: each for name, each in accuracies.items() if each.auc}):
        return None
    figure = Figure((9, 4.4))
    figure.subplots_adjust(0.07, 0.11, 0.99, 0.93, wspace=0.2)
    roc, calibration = figure.subplots(1, 2)
    for number, (name, each) in enumerate(scored.items()):
        (scores, truth, _), colour = each.scored, f"C{number}"
        label = f"{name}: AUC {each.auc.value:.3f}" if each.auc else name
        # Dashed, since a candidate's curve often lies on the other.
        roc.plot(*roc_curve(truth, scores)[:2], "--" if number else "-", color=colour, label=label)
        if (found := each.sensitivity) and (cleared := each.specificity):
            across, up = _bar(cleared)[::-1], _bar(found)
            roc.errorbar(1 - cleared.value, found.value, up, across, fmt="o", color=colour)
        for predicted, observed in each.calibration:
            calibration.errorbar(predicted, observed.value, _bar(observed), fmt="o", color=colour)
    _square(roc, "ROC, with the operating point", "1 − specificity", "Sensitivity")
    _square(
        calibration, "Calibration", "Mean score in each band of 0.1", "Fraction that is positive"
    )
    roc.legend(loc="lower right", fontsize="small")
    return encoded(figure)


def _bar(estimate: Estimate) -> list[list[float]]:
    low, high = estimate.interval or (estimate.value, estimate.value)
    return [[max(estimate.value - low, 0)], [max(high - estimate.value, 0)]]


def _square(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
