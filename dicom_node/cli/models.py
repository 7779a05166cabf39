"""`models`: installing models, trying them, and giving them their roles."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_node import NAME
from dicom_node.cli.display import progress_bars, say, show_table
from dicom_node.cli.options import Config, model_store, settings_from
from dicom_node.runtime.startup import heavy_imports
from pipelines.errors import InputError
from pipelines.models.roles import ROLES, role_called

if TYPE_CHECKING:
    from dicom_node.config.settings import Settings
    from dicom_node.models.store import Choice, ModelStore

models = typer.Typer(help="Install models, try them, and put them to use.", no_args_is_help=True)

Name = Annotated[
    str, typer.Argument(help="As `models list` shows it.", callback=lambda name: name.lower())
]
RoleName = Annotated[str | None, typer.Option("--role", help=f"One of {', '.join(ROLES)}.")]


@models.command("list")
def list_models(config: Config = None) -> None:
    """Show the models, which are in use, which can be pulled, and each change of use."""
    from pipelines.models.folder import peek_card, roles_of
    from pipelines.models.published import PUBLISHED

    store = model_store(config)
    in_use, shadow, present, rows = store.in_use(), store.shadow(), store.available(), []
    for name, folder in present.items():
        used = ", ".join(role for role, chosen in in_use.items() if chosen == folder)
        if shadow and store.path_of(shadow) == folder:
            used = ", ".join(filter(None, [used, f"shadow of {shadow.role}"]))
        try:
            card = peek_card(folder)
            rows.append((name, card.version, used, ", ".join(roles_of(folder)), card.licence))
        except InputError as error:
            rows.append((name, "damaged", used, "", str(error)))
    show_table(["model", "version", "in use as", "can be", "licence"], rows)
    if absent := [(m.name, m.role, m.licence) for m in PUBLISHED.values() if m.name not in present]:
        show_table(["model", "role", "licence"], absent, "For `models pull`")
    if choices := store.choices():
        show_table(
            ["when", "by", "role", "model", "version"],
            (
                (f"{c.at.astimezone():%Y-%m-%d %H:%M:%S}", c.by, c.role, c.model, c.version)
                for c in choices
            ),
            "Changes of use",
        )


@models.command()
def pull(
    name: Name,
    mirror: Annotated[
        str | None,
        typer.Option("--from", help="A folder or URL that has the publisher's zip files."),
    ] = None,
    config: Config = None,
) -> None:
    """Download and install a published model."""
    from dicom_node.config.section import suggest
    from dicom_node.models.download import DownloadError, fetch, offline_steps
    from pipelines.models.published import PUBLISHED

    if name not in PUBLISHED:
        raise InputError(f"no published model is called '{name}'; {suggest(name, list(PUBLISHED))}")
    model, store = PUBLISHED[name], model_store(config)
    say(model.source)
    say(f"Licence of the weights: {model.licence}", "bold")
    try:
        with store.installing(name) as (staged, scratch), progress_bars() as progress:
            networks = {
                network: (fetch(archive, mirror, scratch, progress), archive.options)
                for network, archive in model.archives.items()
            }
            with heavy_imports():
                from pipelines.models.nnunet.convert import convert
            convert(networks, model.card, staged, progress)
    except DownloadError:
        for line in offline_steps(model):
            say(line)
        raise
    _say_installed(store.folder(name))


@models.command()
def add(
    path: Annotated[
        Path, typer.Argument(help="An nnU-Net v2 model's folder or zip, or one from `train`.")
    ],
    role: RoleName = None,
    name: Annotated[str | None, typer.Option(help="Else taken from PATH.")] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(help="Such as pancreas=4,5, once for each structure; else by their names."),
    ] = None,
    orientation: Annotated[
        str | None, typer.Option(help="That of the training files, such as LPS or RAS.")
    ] = None,
    configuration: Annotated[
        str | None, typer.Option(help="Such as 3d_fullres, if PATH has several.")
    ] = None,
    folds: Annotated[str, typer.Option(help="Such as 0,2; else every numbered one.")] = "",
    checkpoint: Annotated[str, typer.Option(help="In each fold.")] = "checkpoint_final.pth",
    mirror: Annotated[
        bool, typer.Option("--mirror", help="Average over mirrorings: up to 8 times slower.")
    ] = False,
    tile_step: Annotated[
        float, typer.Option(min=0.1, max=1, help="From one tile to the next, in tiles.")
    ] = 0.5,
    licence: Annotated[str | None, typer.Option(help="For the card.")] = None,
    config: Config = None,
) -> None:
    """Install a model from this machine. It is not used until `models use` says so."""
    store = model_store(config)
    with heavy_imports():
        from dicom_node.models.add import add_model, name_for
        from pipelines.models.nnunet.labels import parse_label_map
        from pipelines.models.nnunet.options import Options

    options = Options(
        parse_label_map(label or []),
        orientation,
        configuration,
        tuple(dict.fromkeys(re.findall(r"[^\s,;]+", folds.lower().replace("fold_", "")))),
        checkpoint,
        mirror,
        tile_step,
    )
    name = name.strip().lower() if name else name_for(path)
    with store.installing(name) as (staged, _), progress_bars() as progress:
        add_model(path, name, role and role_called(role), licence, options, staged, progress)
    _say_installed(store.folder(name))


def _say_installed(folder: Path) -> None:
    from pipelines.models.folder import SEGMENTER, Plans, peek_card, read_plan, segments_images

    card = peek_card(folder)
    say(f"Installed {card.id} for the role {card.role}, in {folder}", "bold")
    if segments_images(folder):
        plan = read_plan(folder, Plans).root[SEGMENTER]
        say(
            "Labels: "
            + ", ".join(f"{s}={'+'.join(map(str, n))}" for s, n in plan.structures.items())
        )
        named = zip(plan.region_labels or range(len(plan.classes)), plan.classes, strict=True)
        used = (0, *plan.labels_of(*plan.structures))
        if unused := [f"{name} {value}" for value, name in named if value not in used]:
            say(f"Taken as background: {', '.join(unused)}", "yellow")
        _say_bundled_parts(folder, card.role)
    if ROLES[card.role].needs is None:
        say_if_validated(folder)
        say(f"Put it to use: {NAME} models use {card.name}")
    else:
        say(f"Look at what it segments: {NAME} models check {card.name} SCAN")
        say(f"Then put it to use: {NAME} models use {card.name}")


def say_if_validated(folder: Path) -> None:
    from pipelines.models.folder import peek_card

    if (card := peek_card(folder)).role != "pcn":
        return
    if card.is_validated:
        say(f"{card.id} is validated on patients, so that a case may get one reader.", "bold")
    else:
        say(f"{card.id} is not validated on patients, so every case gets two readers.", "yellow")


def _say_bundled_parts(folder: Path, role: str) -> None:
    from pipelines.models.folder import BUNDLED, borrowed_work, peek_card

    if role == "gland" and (work := borrowed_work(folder)):
        card = peek_card(BUNDLED / role)
        say(f"The bundled {card.name} will {' and '.join(work)}; its licence is {card.licence}.")


@models.command()
def use(name: Name, role: RoleName = None, config: Config = None) -> None:
    """Give a model its role, from the next study on. The name `bundled` takes a role back."""
    from dicom_node.models.store import DEFAULT
    from pipelines.models.folder import is_bundled

    store = model_store(config)
    role = _role_for(store, name, role)
    before = store.use(name, role)
    if before == store.chosen()[role]:
        say(f"{name} has the role {role} already.")
    else:
        say(f"{name} has the role {role} from the next study on.", "bold")
        say(f"To go back: {NAME} models use {before} --role {role}")
    if name != DEFAULT:
        _say_bundled_parts(store.folder(name), role)
        say_if_validated(store.folder(name))
    if not is_bundled(role):
        say(f"No pipeline reads the role {role}, so no study's result changes.", "yellow")


def _role_for(store: ModelStore, name: str, role: str | None) -> str:
    from dicom_node.models.store import DEFAULT
    from pipelines.models.folder import peek_card

    if name == DEFAULT and not role:
        raise InputError(f"say which role goes back to the {DEFAULT} model, with --role")
    return role_called(role) if role else peek_card(store.folder(name)).role


@models.command()
def shadow(
    name: Annotated[str | None, typer.Argument(help="Else show its progress.")] = None,
    role: RoleName = None,
    stop: Annotated[bool, typer.Option("--stop", help="Its results are kept.")] = False,
    config: Config = None,
) -> None:
    """Try a candidate on new studies while the node is idle."""
    store = model_store(config)
    if stop and name:
        raise InputError("give a model's name or --stop, not both")
    if stop:
        store.stop_shadow()
    elif name:
        store.start_shadow(name.lower(), _role_for(store, name.lower(), role))
    if not (candidate := store.shadow()):
        say("No model runs in the shadow.")
        return
    say(
        f"{candidate.model} runs in the shadow for the role {candidate.role}, on the studies that "
        f"have arrived since {candidate.at.astimezone():%Y-%m-%d %H:%M}.",
        "bold",
    )
    say("It runs while the node is idle, sends nothing and opens no case.")
    _say_shadow_progress(settings_from(config), store, candidate)
    say(f"Compare it with the model in use: {NAME} evaluate site")
    say(f"Put it to use: {NAME} models use {candidate.model} --role {candidate.role}")


def _say_shadow_progress(settings: Settings, store: ModelStore, candidate: Choice) -> None:
    from dicom_node.runtime.database import readable_database
    from storage import shadows

    key = shadows.ShadowKey(*store.id_of(candidate), candidate.role)
    with readable_database(settings) as database:
        if database is None:
            return
        with database.read() as session:
            counts, failure = shadows.counts(session, key), shadows.last_failure(session, key)
    done = (f"{count} {status.replace('_', ' ')}" for status, count in sorted(counts.items()))
    say(f"Studies so far: {', '.join(done) or 'none'}.")
    if failure:
        say(f"Its last failure: {failure}", "yellow")


@models.command()
def remove(name: Name, config: Config = None) -> None:
    """Delete an installed model that is not in use."""
    model_store(config).remove(name)
    say(f"Removed {name}.")


@models.command()
def check(
    name: Name,
    scan: Annotated[Path, typer.Argument(help="A NIfTI file, or a folder with one DICOM study.")],
    out: Annotated[
        Path | None, typer.Option(help="For the picture and the labels; else check-NAME.")
    ] = None,
    series: Annotated[str | None, typer.Option(help="A series number; else the likeliest.")] = None,
    whole: Annotated[bool, typer.Option("--whole", help="All labels, in the whole scan.")] = False,
    config: Config = None,
) -> None:
    """Run a model on a scan of yours, and write a picture of its segmentation."""
    folder = model_store(config).folder(name)
    with heavy_imports():
        from dicom_node.analysis.model_check import check_model

    out = out or Path(f"check-{name}")
    checked = check_model(folder, scan, series, whole, out, settings_from(config))
    show_table(
        ["structure", "ml segmented"],
        ((structure, f"{ml:.1f}") for structure, ml in checked.volumes_ml.items()),
        checked.scan,
    )
    if "locate" in checked.timings:
        say("A segment may end where the region around the pancreas does.")
    say("Seconds: " + ", ".join(f"{stage} {s:.1f}" for stage, s in checked.timings.items()))
    say(f"Saved {', '.join(map(str, checked.files))}")
