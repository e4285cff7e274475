"""GDPO: each reward component is normalised on its own, so that none drowns another."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator
from pipeline.vocabulary import COMPONENT


def _component(name: str) -> pl.Expr:
    """An included record trains at 0, so each of its components is 0."""
    return pl.when("included").then(0.0).otherwise(pl.col(COMPONENT + name))


class Gdpo(Estimator):
    """Compares each component of `reward.weights` with its group."""

    def contrasted(self, policy: Policy) -> list[pl.Expr]:
        """A group is flat only if every component is."""
        return [_component(name) for name in policy.reward.weights or ()]

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """The sum of weight * (component - mean) / (std + epsilon)"""
        epsilon = policy.advantage.epsilon
        total = pl.lit(0.0)
        for name, weight in sorted((policy.reward.weights or {}).items()):
            total += weight * baseline_of(_component(name)).standard_score(epsilon)
        return total
