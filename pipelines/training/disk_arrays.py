"""Keeping each case's arrays on disk, so that memory does not grow with the number of cases."""

import mmap
import os
import tempfile
import threading
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

import numpy as np
import torch
from torch import Tensor

from pipelines.errors import as_input_error
from pipelines.geometry.volume import Array

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Holder = TypeVar("Holder", bound="DataclassInstance")

FIRST_FILE_BYTES = 2**26
ALIGNMENT_BYTES = 64


class DiskArrays:
    """Gives arrays that are mapped from files, which the system caches while it has room.

    The files have no names: they go with their last array, and no crash leaves a scan behind.
    A process may hold only so many files and mappings, so each file is twice as large as the last.
    It takes up only the space that has been written.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._file: IO[bytes] | None = None
        self._mapped: Array = np.zeros(0, np.uint8)
        self._used, self._process = 0, os.getpid()

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def keep(self, array: Array) -> Array:
        if np.isfortran(array):  # it stays so, as sums round by the order in memory
            return self.keep(array.T).T
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        with self._lock, as_input_error(f"{self._folder} cannot hold the scans", OSError):
            # A forked process shares the file, and would write where the others do.
            is_shared = self._process != os.getpid()
            if not self._file or is_shared or self._used + len(content) > len(self._mapped):
                self._file = self._next_file(len(content))
            # Not through the mapping, where a full disk would kill the process without a word.
            self._file.seek(start := self._used)
            self._file.write(content.data)
            self._file.flush()
            self._used += len(content) + -len(content) % ALIGNMENT_BYTES
            return self._mapped[start : start + len(content)].view(array.dtype).reshape(array.shape)

    def keep_tensor(self, tensor: Tensor) -> Tensor:
        return torch.from_numpy(self.keep(tensor.numpy()))

    def keep_fields(self, holder: Holder) -> Holder:
        """A copy of a dataclass, with those of its fields that are arrays on disk."""
        values = {field.name: getattr(holder, field.name) for field in fields(holder)}
        kept = {name: self.keep(v) for name, v in values.items() if isinstance(v, np.ndarray)}
        return replace(holder, **kept)

    def _next_file(self, least_bytes: int) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        file.truncate(size := max(least_bytes, 2 * len(self._mapped), FIRST_FILE_BYTES))
        self._mapped = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
        self._used, self._process = 0, os.getpid()
        if self._file:
            self._file.close()  # its mapping stays
        return file
