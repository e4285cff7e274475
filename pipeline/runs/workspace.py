"""What a pass over the input works with."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.engines.protocol import Engine, Progress, Result, no_progress


@dataclass(frozen=True)
class Workspace:
    """An engine for tasks, a folder for scratch files that its workers can reach, and where progress is shown."""

    engine: Engine
    scratch: str
    progress: Progress = no_progress

    def reporting(self, stage: str, results: Iterator[Result], total: int) -> Iterator[Result]:
        """The results of `total` tasks, with progress reported as each one comes."""
        self.progress(stage, 0)
        for done, result in enumerate(results, 1):
            self.progress(stage, done / total)
            yield result
