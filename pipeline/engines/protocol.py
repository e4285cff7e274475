"""What an engine is, and how long work reports its progress."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")
# Told what is being done, and how much of it is finished, from 0 to 1.
Progress = Callable[[str, float], None]


def no_progress(stage: str, done: float) -> None:
    """A `Progress` that shows nothing."""


class Engine(Protocol):
    """Runs tasks side by side. A task and its result may have to be pickled."""

    # How many tasks run at once.
    workers: int

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], *, in_python: bool = False
    ) -> Iterator[Result]:
        """Start all tasks now, and give their results in order. `in_python` work holds the interpreter's lock."""
        ...

    def close(self) -> None:
        """Stop the workers, and give up any task that has not finished."""
