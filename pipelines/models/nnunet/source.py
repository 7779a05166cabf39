"""Finding a trained configuration and its checkpoints in a folder or a zip. Nothing is unpacked."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import cast

from pipelines.errors import InputError, as_input_error

Place = Path | zipfile.Path

MAX_MEMBERS = 100_000
MAX_DEPTH = 4  # folders between what the user names and a configuration
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


@contextmanager
def opened(path: Path) -> Iterator[Place]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir():
        yield path.resolve()
        return
    try:
        archive = zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise InputError(
            f"{path} is not a folder or a whole zip archive; was its download or copy truncated?"
        ) from error
    with archive:
        if len(archive.infolist()) > MAX_MEMBERS:
            raise InputError(f"{path} holds over {MAX_MEMBERS:,} files")
        for name in archive.namelist():
            member = PureWindowsPath(name)  # which takes both kinds of slash
            if member.anchor or ".." in member.parts:
                raise InputError(f"{path} holds the path '{name}', which leaves its folder")
        yield zipfile.Path(archive)


def read(file: Place, max_bytes: int) -> bytes:
    if not file.is_file():
        raise InputError(f"{file} is missing")
    size = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
    if size > max_bytes:
        raise InputError(f"{file} is over the limit of {max_bytes // 2**20:,} MB")
    with as_input_error(f"{file} cannot be unpacked", *_DAMAGE), file.open("rb") as stream:
        return stream.read(size + 1)


def folders_with(file_name: str, root: Place, depth: int = MAX_DEPTH) -> list[Place]:
    if (root / file_name).is_file():
        return [root]
    children: list[Place] = list(root.iterdir()) if depth else []
    return [
        found
        for child in sorted(children, key=str)
        if child.is_dir() and not child.name.startswith((".", "__MACOSX"))
        for found in folders_with(file_name, child, depth - 1)
    ]


def configuration_folder(root: Place, configuration: str | None) -> Place:
    """nnU-Net names them TRAINER__PLANS__CONFIGURATION."""
    folders = folders_with("plans.json", root)
    if not folders:
        version_one = folders_with("plans.pkl", root)
        cause = "is a model of nnU-Net v1, not v2" if version_one else "holds no plans.json"
        raise InputError(f"{root} {cause}; give the folder that has plans.json and fold_0")
    if len(folders) == 1:  # whatever it is called; its checkpoint names the configuration
        return folders[0]
    names = [folder.name.rpartition("__")[2] for folder in folders]
    if not configuration and sorted(names) == ["3d_cascade_fullres", "3d_lowres"]:
        configuration = "3d_cascade_fullres"
    wanted = (configuration or "").strip().lower()
    chosen = [
        folder
        for folder, name in zip(folders, names, strict=True)
        if wanted in ("", name.lower(), folder.name.lower())
    ]
    if len(chosen) != 1:
        listed = ", ".join(str(folder).removeprefix(str(root)).strip("/") for folder in folders)
        raise InputError(f"{root} holds {listed}; give the path of one, or --configuration")
    return chosen[0]


def stage_folder(folder: Place, configuration: str) -> Place:
    """The earlier stage of a cascade lies beside the later one."""
    name = f"{folder.name.rpartition('__')[0]}__{configuration}"
    beside = cast(Place, folder.parent) / name
    if "/" in name or not (beside / "plans.json").is_file():
        raise InputError(f"{folder} is a cascade, and its first stage, {name}, is not beside it")
    return beside


def checkpoints(folder: Place, folds: Sequence[str], file_name: str) -> dict[str, Place]:
    """By fold. With none named: the numbered ones, which must have no gap, else `fold_all`."""
    names = (re.fullmatch(r"fold_([0-9]{1,2}|all)", child.name) for child in folder.iterdir())
    present = sorted(name[1] for name in names if name and (folder / name[0]).is_dir())
    highest = max((int(fold) for fold in present if fold != "all"), default=-1)
    if not present:
        raise InputError(f"{folder} has no fold: there is no folder fold_0 or fold_all in it")
    if "/" in file_name:
        raise InputError(
            f"--checkpoint is a file's name within each fold, not the path {file_name}"
        )
    if list(folds) == ["all"] and "all" not in present:
        folds = ()
    found = {}
    for fold in folds or [*map(str, range(highest + 1))] or ["all"]:
        if fold not in present:
            raise InputError(
                f"fold {fold} is missing from {folder}; to use only what is there, "
                f"give --folds {','.join(present)}"
            )
        its_folder = folder / f"fold_{fold}"
        found[its_folder.name] = file = its_folder / file_name
        if not file.is_file():
            others = [child.name for child in its_folder.iterdir() if child.name.endswith(".pth")]
            advice = f"; it has {', '.join(others)}, which --checkpoint can name" if others else ""
            raise InputError(f"fold {fold} of {folder} is missing its {file_name}{advice}")
    return found
