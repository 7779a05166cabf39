"""What a data_dir has on disk."""

from pathlib import Path


def disks_of(data_dir: Path) -> list[Path]:
    """A folder on each of its disks. Results, which grow for years, may have their own."""
    results = data_dir / "results"
    folders = [results, data_dir] if results.is_dir() else [data_dir]
    return list({folder.stat().st_dev: folder for folder in folders}.values())
