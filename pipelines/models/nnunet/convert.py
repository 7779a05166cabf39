"""Writing a model folder from one or several trained nnU-Net configurations."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from safetensors.torch import save_file
from torch import Tensor

from pipelines.errors import InputError, as_input_error
from pipelines.inference.plan import Plan, Window
from pipelines.models.folder import (
    PLAN,
    SEGMENTER,
    WEIGHTS,
    Card,
    Plans,
    content_version,
    write_card,
    write_plan,
)
from pipelines.models.nnunet import source
from pipelines.models.nnunet.checkpoint import read_checkpoint, weights_for
from pipelines.models.nnunet.labels import Labels
from pipelines.models.nnunet.options import Options
from pipelines.models.nnunet.plans import Json, read_json, read_plan
from pipelines.models.roles import ROLES, lacking
from pipelines.models.weights import prefix
from pipelines.progress import Progress

MAX_STAGES = 3


@dataclass
class _Conversion:
    progress: Progress
    tensors: dict[str, Tensor] = field(default_factory=dict)
    training: list[str] = field(default_factory=list)

    def stage(self, folder: source.Place, options: Options, *path: str) -> Plan:
        """Collect the weights of a configuration and of those before it."""
        if len(path) > MAX_STAGES:
            raise InputError(f"{folder} is a cascade of over {MAX_STAGES} stages")
        labels = _labels(folder)
        files = source.checkpoints(folder, options.folds, options.checkpoint)
        first = read_checkpoint(next(iter(files.values())))
        wanted = (options.configuration or "").strip().lower()
        if path[1:] == () and wanted not in ("", first.configuration.lower(), folder.name.lower()):
            raise InputError(
                f"{folder} holds the configuration {first.configuration}, not {wanted}"
            )
        plan, previous = read_plan(folder, first.configuration, labels, options.orientation)
        assert plan.resizing
        flat = plan.spacing_mm[0] is None and plan.tile[0] == 1
        allowed = (first.inference_allowed_mirroring_axes or ()) if options.mirror else ()
        changes: Json = plan.model_dump() | {
            "structures": labels.structures(options.labels),
            "tile_overlap": 1 - options.tile_step,
            "mirror_axes": sorted({axis + flat for axis in allowed}),
            "folds": list(files),
            "previous_stage": previous
            and self.stage(source.stage_folder(folder, previous), options, *path, "previous_stage"),
        }
        if first.has_batch_norm:
            changes["network"]["norm"] = "batch"
        if options.linear:
            changes["resizing"]["image"] = {"order": 1, "thick_ratio": None}
        with as_input_error(f"{folder} cannot be run", ValidationError):
            plan = Plan.model_validate(changes)
        for done, (fold, file) in enumerate(files.items()):
            self.progress(f"converting {folder.name}", done, len(files))
            checkpoint = read_checkpoint(file) if done else first
            for name, tensor in weights_for(plan, checkpoint, file).items():
                self.tensors[prefix(*path, fold) + name] = tensor
        self.progress(f"converting {folder.name}", len(files), len(files))
        self.training.append(
            f"{' '.join(path)}: nnU-Net {first.configuration}, {first.trainer_name}, "
            f"{first.current_epoch or 'unknown'} epochs, {', '.join(files)}, {options.checkpoint}"
        )
        return plan


def _labels(folder: source.Place) -> Labels:
    file = folder / "dataset.json"
    with as_input_error(f"{file} is not valid", ValidationError):
        return Labels.model_validate(read_json(file))


def convert(
    networks: Mapping[str, tuple[Path, Options]], card: Card, out: Path, progress: Progress
) -> None:
    """`networks` gives each one's folder or zip by name. The card gets its version and training."""
    conversion, plans = _Conversion(progress), {}
    for name, (path, options) in networks.items():
        with source.opened(path) as root:
            folder = source.configuration_folder(root, options.configuration)
            if name == SEGMENTER:
                _check_labels(card.role, _labels(folder), options)
            plans[name] = conversion.stage(folder, options, name)
    if ROLES[card.role].modality == "MR" and isinstance(plans[SEGMENTER].intensity, Window):
        raise InputError(f"the role {card.role} is for MR, but the model expects Hounsfield units")
    write_plan(out, Plans(plans))
    save_file(conversion.tensors, out / WEIGHTS)
    shutil.copymode(out / PLAN, out / WEIGHTS)  # safetensors lets only the owner read it
    training = "; ".join(conversion.training) + "."
    write_card(out, card.model_copy(update={"version": content_version(out), "training": training}))


def _check_labels(role: str, labels: Labels, options: Options) -> None:
    if missing := lacking(role, labels.structures(options.labels)):
        raise InputError(
            f"the label map does not match the role {role}, which needs {', '.join(missing)}. "
            f"The model has {labels}; say which is which with --label {missing[0]}=VALUE"
        )
