"""Calling a reward function so that its crash costs only the rollouts that it crashes on."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from trl.trainer.utils import is_async_callable

from pipeline.integrations.dataset_fields import describe_error

logger = logging.getLogger(__name__)

# A function that fails on this many rollouts from all over the batch is down, and is not asked about the others.
_PROBES = 16


class RewardCall:
    """One reward function's grades for one process's rollouts.

    The function is called once for all rollouts. If that raises, it is called again for each rollout alone.
    Afterwards `values` has each rollout's grade or None, and `errors` says why, where the function raised.
    """

    def __init__(self, name: str, function: Callable[..., Any], rollouts: int) -> None:
        self.name = name
        self.values: list[float | None] = [None] * rollouts
        self.errors: dict[int, str] = {}
        self._function = function
        self._all_rows = range(rollouts)
        self._extra_columns: dict[str, list[object]] = {}

    def as_reward_function(self) -> Callable[..., Any]:
        """What TRL calls in place of the function. It is a coroutine function if the original is one."""
        return self._call_async if is_async_callable(self._function) else self._call

    def _call(self, **arguments: Any) -> list[float | None]:
        for calls in self._rounds():
            for rows in calls:
                with self._noting_errors(rows):
                    self._keep(rows, self._function(**self._arguments_for(rows, arguments)))
        return self._finish(arguments["log_extra"])

    async def _call_async(self, **arguments: Any) -> list[float | None]:
        async def attempt(rows: range) -> None:
            with self._noting_errors(rows):
                self._keep(rows, await self._function(**self._arguments_for(rows, arguments)))

        for calls in self._rounds():
            await asyncio.gather(*map(attempt, calls))
        return self._finish(arguments["log_extra"])

    def _rounds(self) -> Iterator[list[range]]:
        """For each round, the rows of its calls. Whether a further round is needed depends on the earlier ones."""
        yield [self._all_rows]
        if not self.errors or len(self._all_rows) == 1:
            return
        probes = self._all_rows[:: math.ceil(len(self._all_rows) / _PROBES)]
        yield [range(row, row + 1) for row in probes]
        if len(self.errors) < len(self._all_rows):
            yield [range(row, row + 1) for row in self._all_rows if row not in probes]

    def _arguments_for(self, rows: range, arguments: dict[str, Any]) -> dict[str, Any]:
        if rows != self._all_rows:
            # Every list that TRL passes has one entry a rollout.
            arguments = {
                name: value[rows.start : rows.stop] if isinstance(value, list) else value
                for name, value in arguments.items()
            }
        return arguments | {"log_extra": partial(self._log_extra, rows)}

    def _log_extra(self, rows: range, column: str, values: Iterable[object]) -> None:
        """Keep a column of TRL's completions table at one value a rollout, however often the function is called."""
        cells = self._extra_columns.setdefault(column, [None] * len(self._all_rows))
        for row, value in zip(rows, values, strict=False):
            cells[row] = value

    @contextmanager
    def _noting_errors(self, rows: range) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if rows == self._all_rows:
                logger.warning("The reward function %s raised.", self.name, exc_info=True)
            self.errors.update(dict.fromkeys(rows, describe_error(self.name, error)))

    def _keep(self, rows: range, returned: Iterable[Any]) -> None:
        values = [None if value is None else float(value) for value in returned]
        if rows == self._all_rows:
            # A list of the wrong length is a mistake in the program, which TRL reports.
            self.values = values
            return
        (self.values[rows.start],) = values
        del self.errors[rows.start]

    def _finish(self, log_extra: Callable[[str, list[object]], None]) -> list[float | None]:
        for column, cells in self._extra_columns.items():
            log_extra(column, cells)
        return self.values
