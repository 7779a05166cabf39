"""Starting quickly."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Importing large libraries makes a great many objects that live for ever.

    The garbage collector would walk them over and over, during the import and again at exit.
    """
    # PyTorch reads this once. Huge pages spare a large network most of its page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
