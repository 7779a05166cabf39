"""The bundled classifiers, built from the cited figures in `figures.yaml`.

`python -m pipelines.training.pcn.published` writes them anew.
"""

from typing import Any

import yaml

from pipelines.models.folder import BUNDLED, Card
from pipelines.pcn.classifiers.bayes import Measure, NaiveBayes, Sign
from pipelines.pcn.classifiers.cascade import ROLE, Contents
from pipelines.pcn.classifiers.tasks import TASKS, Task

FOLDER = BUNDLED / ROLE


def read_figures() -> Any:
    return yaml.safe_load((FOLDER / "figures.yaml").read_bytes())


def build() -> tuple[Contents, Card]:
    figures = read_figures()
    card = Card(
        name="pcn-published",
        role=ROLE,
        version="",
        licence="Apache-2.0",
        data="published figures",
        training="None. Naive Bayes over the cohort figures in figures.yaml.",
        sources=list(figures["sources"].values()),
        limits=figures["limits"],
    )
    return Contents(tasks=[_classifier(task, figures) for task in TASKS]), card


def _classifier(task: Task, figures: Any) -> NaiveBayes:
    plan = figures["tasks"][task.number]
    positive, negative = (
        {group: _value(figures["patients"][group]) for group in plan[answer]}
        for answer in (task.positive, task.negative)
    )
    evidence: list[Sign | Measure] = []
    for each in (figures["evidence"][name] for name in plan["evidence"]):
        values = {group: _value(each["groups"][group]) for group in positive | negative}
        evidence.append(
            Measure(key=each["key"], sd=_value(each["sd"]), means=values)
            if "sd" in each
            else Sign(key=each["key"], cut=each["cut"], shares=values)
        )
    prevalence = sum(positive.values()) / sum((positive | negative).values())
    threshold = round(task.threshold(prevalence), 4)
    return NaiveBayes(threshold=threshold, positive=positive, negative=negative, evidence=evidence)


def _value(figure: Any) -> float:
    """As its source gives it: a value, a count of a total, or the fraction without the sign."""
    if "opposite" in figure:
        return round(1 - float(figure["opposite"]), 4)
    return round(float(figure["value"] / figure.get("of", 1)), 4)


if __name__ == "__main__":
    contents, card = build()
    contents.save(FOLDER, card)
