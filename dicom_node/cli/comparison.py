"""`models compare`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.drivers import LESION_ROLES, Data, EveryCase, Root
from dicom_node.cli.models import RoleName
from dicom_node.cli.options import Config, model_store, models_in_use
from pipelines.errors import InputError
from pipelines.progress import tracked

if TYPE_CHECKING:
    from pipelines.training.cases import TrainingCase
    from pipelines.training.head_to_head import CaseResult, Pair
    from pipelines.training.paired import PairedEstimate

MAX_NAMED_PATIENTS = 5


def compare(
    a: Annotated[str, typer.Argument(help="A model's folder or name, or `bundled`.")],
    b: Annotated[str, typer.Argument(help="Another. Differences are B minus A.")],
    data: Data,
    role: RoleName = None,
    root: Root = None,
    every_case: EveryCase = False,
    skip_seen: Annotated[
        bool, typer.Option("--skip-seen", help="Leave out the patients that a model trained on.")
    ] = False,
    out: Annotated[Path, typer.Option(help="For the tables.")] = Path("comparison"),
    config: Config = None,
) -> None:
    """Score two models on the same test patients."""
    in_use, store = (
        replace(models_in_use(config), lesion_roles=LESION_ROLES[:2]),
        model_store(config),
    )
    from pipelines.models.folder import read_card
    from pipelines.models.roles import role_called
    from pipelines.training.cases import load_cases
    from pipelines.training.head_to_head import COMPARABLE_ROLES, assess, compare_by_patient
    from pipelines.training.samples import Sample, check_cases

    role = role_called(role) if role else store.role_of(b, a)
    if role not in COMPARABLE_ROLES:
        roles = ", ".join(COMPARABLE_ROLES)
        raise InputError(f"it compares models for {roles}; for {role}, run `evaluate` on each")
    folders = [store.find(name, role) for name in (a, b)]
    cards = [read_card(folder, role) for folder in folders]
    if cards[0].version == cards[1].version:
        raise InputError(f"{a} and {b} are the same model")
    cases = [
        case
        for case in load_cases(data, root, of_gland=False)[1]
        if (every_case or case.split == "test") and case.image and not case.is_slab
        if (case.given or case.has_tumour) and not case.no_pancreas
    ]
    if not cases:
        raise InputError(f"{data} has no labelled test cases, in imagesTs and labelsTs")
    others = [in_use.folder(other) for other in COMPARABLE_ROLES if other != role]
    if not (cases := _unseen(cases, [*folders, *others], skip_seen)):
        raise InputError(f"{data} has no labelled test case that is new to the models")
    out.mkdir(parents=True, exist_ok=True)
    first, second = (in_use.using(role, folder) for folder in folders)
    with progress_bars() as progress:
        check_cases(cases, progress)
        samples = map(Sample.of, tracked(cases, "scoring", progress))
        pairs = [(assess(sample, first), assess(sample, second)) for sample in samples]
    say(f"As {role}, beside the other models in use: A is {cards[0].id}, B is {cards[1].id}.")
    _report_figures(compare_by_patient(pairs), out / "figures.csv")
    _report_cases(pairs, out / "cases.csv")
    say(f"Saved {out / 'figures.csv'} and {out / 'cases.csv'}")


def _unseen(cases: list[TrainingCase], folders: list[Path], skip_seen: bool) -> list[TrainingCase]:
    from pipelines.models.folder import peek_card
    from pipelines.training.head_to_head import seen_patients
    from pipelines.training.lineage import lineage_of

    for name in dict.fromkeys(name for each in folders for name in lineage_of(each).unrecorded):
        say(f"It is not recorded whom {name} trained on; these may be among them.", "yellow")
    for folder, patients in seen_patients(cases, folders).items():
        named = ", ".join(sorted(patients)[:MAX_NAMED_PATIENTS])
        seen = f"{peek_card(folder).id} trained on {len(patients)} of the patients, such as {named}"
        if not skip_seen:
            raise InputError(f"{seen}; give other data, or --skip-seen to leave them out")
        say(f"{seen}. They are left out.", "yellow")
        cases = [case for case in cases if case.patient not in patients]
    return cases


def _report_figures(figures: dict[str, PairedEstimate], file: Path) -> None:
    shown, saved = [], []
    for title, each in figures.items():
        change = each.difference
        values = each.first, each.second, change.value
        p = "" if each.p is None else f"{each.p:.2g}"
        shown.append([title, change.count, *(f"{v:z.3f}" for v in values), change.range_text(3), p])
        saved.append([title, change.count, *values, *(change.interval or (None, None)), each.p])
    show_table(["", "patients", "A", "B", "B - A", "95 % interval", "p"], shown)
    _save(file, ("figure", "patients", "a", "b", "difference", "low", "high", "p"), saved)


def _report_cases(pairs: Sequence[Pair], file: Path) -> None:
    from pipelines.training.head_to_head import ANSWERS, DICES

    changed = [(a.case.name, _in_words(a), _in_words(b)) for a, b in pairs if a.differs_from(b)]
    say(f"{len(changed)} of {len(pairs)} cases changed.", "bold")
    if changed:
        show_table(["case", "A", "B"], changed)
    if count := sum(bool(a.case.model_labelled) for a, _ in pairs):
        say(
            f"{count} cases have model-labelled outlines. Those give no Dice, and their lesions "
            "are ones that a model found, which favours that model."
        )
    columns = ("case", "patient", "changed", "model", "reported", "not_assessed", "score")
    rows = [
        [
            *(each.case.name, each.case.patient, int(pair[0].differs_from(pair[1])), model),
            *(" ".join(each.reported), each.not_assessed, each.score),
            *(int(each.is_right[key]) if key in each.is_right else None for key in ANSWERS),
            *(each.dice.get(key) for key in DICES),
        ]
        for pair in pairs
        for model, each in zip("AB", pair, strict=True)
    ]
    _save(file, (*columns, *ANSWERS, *DICES), rows)


def _in_words(result: CaseResult) -> str:
    reported = "not assessed" if result.not_assessed else " + ".join(result.reported) or "no lesion"
    verdict = ["right" if all(result.is_right.values()) else "WRONG"] if result.is_right else []
    return ", ".join([reported, *verdict, *(f"{k} {v:.2f}" for k, v in result.dice.items())])


def _save(file: Path, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from dicom_node.reports.spreadsheet import write_csv

    rounded = ([round(v, 5) if isinstance(v, float) else v for v in row] for row in rows)
    with file.open("w", encoding="utf-8", newline="") as opened:
        write_csv(opened, columns, rounded)
