"""Restricting the data_dir to the service's user."""

import os
import pwd
import stat
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from dicom_node import NAME
from dicom_node.housekeeping.retention_lock import LOCK
from pipelines.errors import InputError

RESTORING = "restoring"
_OURS = (
    *("spool", "results", "set-aside", "rejections", "models", "incoming", "workers"),
    *("log.sqlite*", "jobs.sqlite*", "node.lock", LOCK, "alerts.json"),
)
# `./data`, the default, may well be a user's own folder, with their own `results` and `models`.
_NODE_MARKERS = ("node.lock", "log.sqlite", "models/.*.lock")
_OTHERS_BITS = stat.S_IRWXG | stat.S_IRWXO


def keep_private(data_dir: Path) -> None:
    """Set a private umask, and take group and other permissions off the node's files."""
    os.umask(0o077)
    try:
        folder, names = data_dir.stat(), os.listdir(data_dir)
    except OSError:
        return  # a command that needs the folder makes it, or says what is wrong with it
    is_node_data = any(any(data_dir.glob(marker)) for marker in _NODE_MARKERS)
    if not is_node_data and any(files for _, _, files in os.walk(data_dir)):
        return
    if os.geteuid() == 0 and folder.st_uid != 0:
        owner = _user_name(folder.st_uid)
        raise InputError(
            f"the data_dir {data_dir} belongs to {owner}, who could not read files that root "
            f"makes there; run this as that user: sudo -u '{owner}' {NAME} ..."
        )
    if RESTORING in names:
        raise InputError(
            f"a restore into {data_dir} is under way, or was cut off; in that case, empty the "
            "data_dir and the database, and restore again"
        )
    ours = [name for name in names if any(fnmatch(name, pattern) for pattern in _OURS)]
    for name in ours:
        if not (data_dir / name).is_symlink():  # others may use what it leads to
            _restrict_tree(data_dir / name)
    # A folder that also serves something else, such as /srv, keeps its permissions.
    if set(names) <= {*ours, "lost+found"} and not folder.st_mode & stat.S_ISVTX:
        _restrict(data_dir)


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"#{uid}"


def _restrict_tree(path: Path) -> None:
    """A private folder is skipped, so each is restricted last, after everything in it."""
    with suppress(FileNotFoundError, PermissionError):
        if path.stat().st_mode & _OTHERS_BITS:
            for parent, _, files in os.walk(path, topdown=False):
                for file in (Path(parent, name) for name in files):
                    if not file.is_symlink():
                        _restrict(file)
                _restrict(Path(parent))
            _restrict(path)


def _restrict(path: Path) -> None:
    # A container's volume may be root's, and open to the service's group.
    with suppress(OSError):
        if (mode := path.stat().st_mode) & _OTHERS_BITS:
            path.chmod(stat.S_IMODE(mode) & ~_OTHERS_BITS)
