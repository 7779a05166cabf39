"""What a data_dir has on disk."""

import os
from pathlib import Path

from storage.spool import is_uid


def disks_of(data_dir: Path) -> list[Path]:
    """A folder on each of its disks. Results, which grow for years, may have their own."""
    results = data_dir / "results"
    folders = [results, data_dir] if results.is_dir() else [data_dir]
    return list({folder.stat().st_dev: folder for folder in folders}.values())


def study_uids_in(folder: Path) -> list[str]:
    return sorted(filter(is_uid, os.listdir(folder))) if folder.is_dir() else []
