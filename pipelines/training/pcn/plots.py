"""ROC curves and calibration plots of the four tasks."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from pipelines.training.pcn.scores import TaskScores

_AXES = {
    "roc": ("1 − specificity", "Sensitivity"),
    "calibration": ("Predicted probability", "Observed fraction"),
}


def save_plots(scores: Sequence[TaskScores], title: str, out: Path) -> str:
    """Returns a note on where they are."""
    out.mkdir(parents=True, exist_ok=True)
    for name, (across, up) in _AXES.items():
        figure = Figure((6, 6.2))
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for each in scores:
            label, colour = f"{each.task}", f"C{each.task.number - 1}"
            if name == "roc":
                label += f": AUC {each.auc.value:.2f} ({each.auc.range_text(2)})"
                axes.plot(*roc_curve(each.truth, each.log_odds)[:2], color=colour, label=label)
            else:
                bins = min(max(len(each.truth) // 20, 2), 10)
                observed, predicted = calibration_curve(
                    each.truth, each.probabilities, n_bins=bins, strategy="quantile"
                )
                axes.plot(predicted, observed, "o-", color=colour, label=label)
        axes.set(xlabel=across, ylabel=up, aspect="equal")
        axes.set_title(title, parse_math=False)
        axes.legend(loc="lower right", fontsize="small")
        figure.savefig(out / f"{name}.png")
    return "Saved " + ", ".join(str(out / f"{name}.png") for name in _AXES)
