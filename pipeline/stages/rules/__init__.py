"""The rules. Each module here holds one decision: when it applies, what it means, and what would change it.

A new module is found without being listed. Its `order` places it among the others.
"""

import inspect
import pkgutil
from collections.abc import Iterator
from importlib import import_module

from pipeline.stages.rules.base import Case, Rule

__all__ = ["DECISIONS", "RULES", "Case", "Rule", "rule_for"]


def _find_rules() -> Iterator[Rule]:
    for found in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{found.name}")
        for each in vars(module).values():
            if inspect.isclass(each) and issubclass(each, Rule) and "decision" in vars(each):
                yield each()


# The first that applies to a record is its decision.
RULES = tuple(sorted(_find_rules(), key=lambda rule: rule.order))
DECISIONS = tuple(rule.decision for rule in RULES)


def rule_for(decision: str) -> Rule:
    """The rule that gives this decision."""
    return RULES[DECISIONS.index(decision)]
