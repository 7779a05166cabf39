"""A model that the user brings, made into a model folder: the node's own kind, or nnU-Net's."""

import re
from pathlib import Path

from pipelines.errors import InputError
from pipelines.inference.device import CPU, Compute
from pipelines.lesions import kinds
from pipelines.models.folder import (
    CARD,
    SEGMENTER,
    WEIGHTS,
    Card,
    Plans,
    files_of,
    peek_card,
    read_card,
    read_plan,
    segments_images,
    write_card,
)
from pipelines.models.nnunet import source
from pipelines.models.nnunet.checkpoint import MAX_BYTES
from pipelines.models.nnunet.convert import convert
from pipelines.models.nnunet.options import Options
from pipelines.models.roles import ROLES
from pipelines.models.weights import load_network, load_segmenter
from pipelines.pcn import classifiers
from pipelines.progress import Progress
from pipelines.subregion.model import SubregionModel


def name_for(path: Path) -> str:
    """The card's name, or that of nnU-Net's dataset, or the path's own."""
    path = path.resolve()
    name = (path.parent if path.name.count("__") == 2 and path.is_dir() else path).name
    name = peek_card(path).name if (path / CARD).is_file() else name.lower().removesuffix(".zip")
    return re.sub(r"[^a-z0-9_]+", "-", name.lower())[:32].strip("-_")


def add_model(
    path: Path,
    name: str,
    role: str | None,
    licence: str | None,
    options: Options,
    out: Path,
    progress: Progress,
) -> None:
    with source.opened(path) as root:
        if own := source.folders_with(CARD, root, depth=1):
            if len(own) > 1:
                raise InputError(f"{path} holds {len(own)} models; give the folder of one")
            if licence or options != Options():
                raise InputError(
                    f"{path} has a plan and a card of its own; only --name and --role apply"
                )
            return _copy(own[0], name, role, out)
        source.configuration_folder(root, options.configuration)
    if role is None:
        raise InputError(f"say what the model is for, with --role: {', '.join(ROLES)}")
    card = Card(
        name=name,
        role=role,
        version="",
        licence=licence or "not stated",
        data="not stated",
        training="",
        sources=[f"An nnU-Net model, added from {path.resolve().name}"],
        limits=["Its training data and its accuracy are not known to this node."],
    )
    convert({SEGMENTER: (path, options)}, card, out, progress)


def _copy(folder: source.Place, name: str, role: str | None, out: Path) -> None:
    def copy_file(file: str) -> None:
        (out / file).write_bytes(
            source.read(folder / file, MAX_BYTES if file == WEIGHTS else 2**24)
        )

    try:
        copy_file(CARD)
        for file in files_of(peek_card(out).role):
            copy_file(file)
        card = read_card(out, role)
        write_card(out, card.model_copy(update={"name": name, "role": role or card.role}))
        if segments_images(out):
            for network, plan in read_plan(out, Plans).root.items():
                load_segmenter(out, plan, Compute(CPU), network)
        elif card.role == classifiers.ROLE:
            classifiers.Classifiers.load(out)
        elif card.role == kinds.ROLE:
            load_network(read_plan(out, kinds.KindPlan).network, out)
        else:
            SubregionModel.load(out)
    except InputError as error:
        raise InputError(str(error).replace(str(out), str(folder))) from error
