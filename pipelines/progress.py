"""How long work tells its caller how far it is."""

from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")

# Called with the task's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


def silent(task: str, done: int, total: int) -> None:
    """The progress report of a caller who wants none."""


def tracked(items: Collection[Item], task: str, progress: Progress) -> Iterator[Item]:
    """Each item in turn, reported as done when the next is asked for."""
    for done, item in enumerate(items, 1):
        yield item
        progress(task, done, len(items))
