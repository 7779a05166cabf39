"""Training and calibration keep their cases on disk."""

import gc
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pipelines.context import Models
from pipelines.errors import InputError
from pipelines.progress import silent
from pipelines.training import disk_arrays
from pipelines.training.cases import load_cases
from pipelines.training.ct.reading import CtData, Labellers
from pipelines.training.ct.sampler import Chances, PatchSampler
from pipelines.training.disk_arrays import DiskArrays
from pipelines.training.lesions import calibration
from pipelines.training.lesions.held_out import held_out_scans
from pipelines.training.loop import _Batches
from pipelines.training.runs import TrainingRun
from pipelines.training.samples import Sample

SHAPES = arrays.array_shapes(min_side=0)


@given(st.lists(arrays.arrays(st.sampled_from(["?", "u1", "i4", "f2", "f8"]), SHAPES), max_size=5))
def test_arrays_come_back_as_they_were_and_leave_no_file(originals):
    disk, originals = DiskArrays(Path()), [b for a in originals for b in (a, a.T, a[::-1])]
    kept = [disk.keep(array) for array in originals]
    del disk
    for array, copy in zip(originals, kept, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.flags.aligned and np.isfortran(copy) == np.isfortran(array)
    assert not os.listdir()


def test_thousands_of_arrays_from_several_threads_take_few_files(monkeypatch):
    monkeypatch.setattr(disk_arrays, "FIRST_FILE_BYTES", 64)
    disk, before = DiskArrays(Path()), len(os.listdir("/dev/fd"))
    with ThreadPoolExecutor(3) as pool:
        kept = list(pool.map(disk.keep, (np.full(5, number) for number in range(2000))))
    assert np.array_equal(kept, np.arange(2000).repeat(5).reshape(-1, 5))
    assert len(os.listdir("/dev/fd")) - before < 15


def test_a_forked_process_reads_what_was_kept_and_writes_over_nothing():
    disk, (wait, go) = DiskArrays(Path()), os.pipe()
    first = disk.keep(np.arange(4))
    if not (child := os.fork()):
        try:
            os.read(wait, 1)
            os._exit(int(disk.keep(first + 1).sum()))
        finally:
            os._exit(1)
    second = disk.keep(np.zeros(4))
    os.write(go, b"!")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 10 and not second.any()
    os.close(wait), os.close(go)


def test_a_folder_that_cannot_be_written_is_named():
    with pytest.raises(InputError, match="absent cannot hold the scans"):
        DiskArrays(Path("absent")).keep(np.zeros(1))


def bytes_in_memory(make):
    """Of the arrays that `make` returns or leaves behind."""
    tracemalloc.start()
    try:
        made = make()
        gc.collect()
        of_numpy = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([of_numpy]).traces
        return sum(trace.size for trace in traces), made
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_no_training_case_stays_in_memory(dataset, monkeypatch):
    monkeypatch.setattr(Labellers, "changes", lambda *_: {})
    run = TrainingRun("pdac", dataset, None, Models(), silent, print, Path("m"), "cpu", 1, 0, None)
    data = CtData.of(run, *run.load_cases())

    def prepared():
        sampler = PatchSampler(data.samples("train", 8), (2.0, 1.5, 1.5), Chances(), Path())
        sampler.prepare(threads=1)
        vars(sampler).pop("_grafts")  # the simulated ones are few, however many cases there are
        return sampler

    held, sampler = bytes_in_memory(prepared)
    assert held < 0.02 * sum(scan.hu.nbytes for scan in sampler.scans)


@pytest.mark.slow
def test_drawing_processes_give_the_same_batches_though_each_works_out_what_it_needs(dataset):
    samples = [Sample.of(case) for case in load_cases(dataset)[1][:2]]

    def batches(processes):
        sampler = PatchSampler(samples, (2.0, 1.5, 1.5), Chances(), Path())
        context = SimpleNamespace(seed=0, drawing_processes=processes)
        return list(_Batches(lambda rng: sampler.draw((16, 16, 16), rng).hu, context).of(range(12)))

    assert all(map(torch.equal, batches(2), batches(0)))


@pytest.mark.slow
def test_no_validation_scan_stays_in_memory(dataset):
    models, cases = Models(), load_cases(dataset)[1][:1]

    def fitted():
        scans = held_out_scans(cases, models, 0, 0, matched=False)
        predictions = calibration.predict(scans, models, Path())
        calibration.fit_detection(predictions, models)
        return predictions

    fitted()  # loads the models
    held, (scan,) = bytes_in_memory(fitted)
    assert held < 0.02 * 4 * np.prod(scan.volume.grid.shape)
