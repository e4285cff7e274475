"""Advantage estimators. Each module here is the `advantage.estimator` of its name, and holds one `Estimator`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from importlib import import_module

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.baselines import Baseline

# Gives the baseline that a value has in each record's group.
BaselineOf = Callable[[pl.Expr], Baseline]


class Estimator(ABC):
    """How a record's advantage follows from its group."""

    # Whether a record that names no task or group gets a null advantage.
    needs_a_group = True

    def contrasted(self, policy: Policy) -> list[pl.Expr]:
        """The values by which a group is flat, if each is alike in all its records. Empty for the training reward."""
        return []

    @abstractmethod
    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """Each record's advantage. `reward` sets its shaped reward against its group's."""


@cache
def estimator_named(name: str) -> Estimator:
    """The built-in estimator of this name."""
    module = import_module(f"{__name__}.{name}")
    (estimator,) = (each for each in Estimator.__subclasses__() if each.__module__ == module.__name__)
    return estimator()
