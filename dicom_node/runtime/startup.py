"""Starting quickly."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

# The libraries read these once, as they are imported. Child processes inherit them.
_LIBRARY_DEFAULTS = {
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages spare a large network most of its page faults
    # A thread that spins while it waits takes the core from the one that it waits for, as soon as
    # another process wants a core too.
    "GOMP_SPINCOUNT": "3000",
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's threads spin too, and its products here are small
}


def tune_libraries() -> None:
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Importing large libraries makes a great many objects that live for ever.

    The garbage collector would walk them over and over, during the import and again at exit.
    """
    tune_libraries()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
