"""The decision `duplicate`."""

from pipeline.stages.rules.base import Case, Rule


class Duplicate(Rule):
    """Another copy of the same trajectory is kept. `stages.duplicates` picks which."""

    decision = "duplicate"
    order = 20
    meaning = "another copy is kept"
    setting = "input.on_conflict"

    def remedy(self, case: Case) -> str:
        """Looking for copies can be switched off."""
        return "input.on_conflict=keep_all, if ids are not unique and these are different rollouts."
