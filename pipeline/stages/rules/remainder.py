"""The decision `remainder`."""

from pipeline.stages.rules.base import Case, Rule


class Remainder(Rule):
    """The record would have trained, but no full batch had room for it. `stages.batches` fills them."""

    decision = "remainder"
    order = 500
    meaning = "in a short last batch"
    setting = "batch.drop_last=false"

    def remedy(self, case: Case) -> str:
        """A gate leaves records over for causes of its own, which are in `detail`."""
        return "No setting admits it." if case.record["detail"] else str(self.setting)
