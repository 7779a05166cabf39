"""Receiving a real CT from DCMTK's storescu, side by side with Orthanc.

    python benchmarks/receive.py [DICOM_FOLDER]

The node is `pancreas-node serve` as it ships, with a quiet time so long that no analysis starts.
Orthanc syncs to disk, as by default. Both get the same files in turn, under new UIDs each round.
Orthanc indexes before it answers and the node after, so the processor time that the node still
needs to log a round is added to its time.
"""

# mypy: allow-untyped-calls

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path

import pydicom
from sqlalchemy import func, select

from benchmarks.comparison import DATA
from benchmarks.processes import cpu_seconds
from dicom_node.demo.pacs import free_port
from dicom_node.series.study import files_under
from storage.tables.core import Study
from tests.support.peers import Orthanc, storescu, wait_for
from tests.support.running import Node

IMAGES, REPEATS, TARGET = 480, 5, 2.0
SYNTAXES = {"uncompressed": "-xe", "JPEG-LS": "-xt"}  # with storescu's option
_ROOT = "2.25.1000000"  # each round puts a number of the same length in its place
_rounds = count(1000001)


def encode(source: Path, folder: Path, syntax: str) -> list[bytes]:
    """The source's images with their own headers, repeated as often as it takes."""
    datasets = [pydicom.dcmread(path) for path in files_under(source)]
    for dataset in datasets:
        if (dataset.Rows, dataset.Columns) != (512, 512):
            sys.exit(f"not every image in {source} is 512 x 512")
        is_jpeg_ls = dataset.file_meta.TransferSyntaxUID == pydicom.uid.JPEGLSLossless
        if syntax == "JPEG-LS" and is_jpeg_ls:
            continue
        if dataset.file_meta.TransferSyntaxUID.is_compressed:
            dataset.decompress(decoding_plugin="pyjpegls" if is_jpeg_ls else "")
        if syntax == "JPEG-LS":
            dataset.compress(pydicom.uid.JPEGLSLossless)
    encoded = []
    for number, dataset in enumerate(islice(cycle(datasets), IMAGES), 1):
        study = f"{_ROOT}.{1 + (number - 1) * 8 // IMAGES}"
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study, f"{study}.1"
        dataset.SOPInstanceUID = f"{study}.1.{number}"
        dataset.save_as(folder / "image.dcm", enforce_file_format=True)
        encoded.append((folder / "image.dcm").read_bytes())
    return encoded


def write_round(encoded: list[bytes], folder: Path) -> list[Path]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    root = f"2.25.{next(_rounds)}".encode()
    paths = [folder / f"{number}.dcm" for number in range(len(encoded))]
    for path, image in zip(paths, encoded, strict=True):
        path.write_bytes(image.replace(_ROOT.encode(), root))
    os.sync()
    return paths


def send(
    port: int, pid: int, indexed: Callable[[], int], batches: list[list[Path]], option: str
) -> tuple[float, float]:
    """Images a second, and the receiver's milliseconds of processor time for each."""
    expected, cpu_before, start = indexed() + IMAGES, cpu_seconds(pid), time.perf_counter()
    with ThreadPoolExecutor(len(batches)) as pool:
        list(pool.map(lambda files: storescu(port, files, "-R", option), batches))
    seconds, cpu_answered = time.perf_counter() - start, cpu_seconds(pid)
    wait_for(lambda: indexed() == expected, 60)
    cpu_indexed = cpu_seconds(pid)
    seconds += cpu_indexed - cpu_answered
    return IMAGES / seconds, (cpu_indexed - cpu_before) / IMAGES * 1000


def compare(source: Path, folder: Path, node: Node, orthanc: Orthanc) -> dict[int, float]:
    """Prints the table, and gives the lower ratio for each number of associations."""

    def logged() -> int:
        with node.database.read() as session:
            return session.scalar(select(func.sum(Study.images))) or 0

    assert node.process and orthanc.process
    receivers = [
        (node.port, node.process.pid, logged),
        (orthanc.port, orthanc.process.pid, lambda: orthanc.ask("/statistics")["CountInstances"]),
    ]
    print(f"{IMAGES} images of 512 x 512, median of {REPEATS} rounds")
    print(f"{'':28}{'images a second':>18}{'CPU ms an image':>18}")
    print(f"{'':14}{'associations':14}{'node':>9}{'Orthanc':>9}{'node':>9}{'Orthanc':>9}   ratio")
    lowest: dict[int, float] = {}
    for syntax, option in SYNTAXES.items():
        encoded = encode(source, folder, syntax)
        for associations in (1, 8):
            rounds: list[list[tuple[float, float]]] = [[], []]
            for repeat in range(REPEATS):
                paths, size = write_round(encoded, folder / "round"), IMAGES // associations
                batches = [paths[start : start + size] for start in range(0, IMAGES, size)]
                for which in (repeat % 2, 1 - repeat % 2):
                    rounds[which].append(send(*receivers[which], batches, option))
            medians = [statistics.median(r[i] for r in own) for i in (0, 1) for own in rounds]
            ratios = [ours[0] / theirs[0] for ours, theirs in zip(*rounds, strict=True)]
            ratio = statistics.median(ratios)
            lowest[associations] = min(ratio, lowest.get(associations, ratio))
            print(
                f"{syntax:14}{associations:<14}{''.join(f'{value:9.1f}' for value in medians)}"
                f"{ratio:8.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            )
    return lowest


def main() -> int:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else DATA / "dicom" / "three-phase-ct"
    if not source.is_dir():
        sys.exit(f"{source} is not there; name a folder of 512 x 512 CT images")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        orthanc = Orthanc(folder / "orthanc")
        node = Node(folder / "node", free_port(), [orthanc.as_peer()])
        node.configure(node={"port": node.port, "quiet_seconds": 86400})
        orthanc.start(OverwriteInstances=False)
        try:
            node.start().wait(lambda: "models ready" in node.output())
            ratios = compare(source, folder, node, orthanc)
        finally:
            node.kill()
            orthanc.stop()
    print(
        f"receiving at {ratios[1]:.2f} times Orthanc's rate on one association and "
        f"{ratios[8]:.2f} on eight (target: {TARGET:.1f})"
    )
    return int(min(ratios.values()) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
