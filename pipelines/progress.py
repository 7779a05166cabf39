"""How long work tells its caller how far it is."""

from collections.abc import Callable

# Called with the task's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]


def silent(task: str, done: int, total: int) -> None:
    """The progress report of a caller who wants none."""
