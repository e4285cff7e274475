"""What a gate has to tell its caller: bad input, and too many rejected groups in a row."""

from collections.abc import Iterable

import polars as pl
from msgspec import Struct

from pipeline.config.policy_sections import Reading
from pipeline.errors import Refused, Starved
from pipeline.stages.endings import UNUSABLE, too_many_unusable
from pipeline.stages.rules import rule_for
from pipeline.wording import plural

# Early in a stream, two bad records are not yet a rate.
_FEWEST_FOR_A_RATE = 1000
_MOST_REFUSALS = 3


class Problems(Struct):
    """Problems are noted as they are found, and raised once the gate's state is whole again."""

    # The records decided `invalid` or `unknown_reason`, also those that are still held.
    unusable: int = 0
    rejected_in_a_row: int = 0
    # The messages of the errors that have yet to be raised.
    refusals: list[str] = []
    starvation: str | None = None

    def note_refusal(self, message: str) -> None:
        """Have `raise_first` refuse with this message."""
        if message not in self.refusals and len(self.refusals) < _MOST_REFUSALS:
            self.refusals.append(message)

    def note_ungrouped(self, rows: list[int], group_size: int) -> None:
        """Refuse the records with these rows, which name no task or group."""
        self.note_refusal(
            f"{plural(len(rows), 'record')} from records:{rows[0]} on had no task_id or group_id, so can't be put in "
            f"groups of {group_size} and won't train. If the field has another name, give it as in "
            'Policy(input={"columns": {"task_id": "prompt_id"}}), or set groups.by.'
        )

    def count_unusable(self, new: pl.DataFrame, total: int, reading: Reading) -> None:
        """Count the unusable ones among newly decided records. Refuse if they are now too many of `total`."""
        count = new.select(UNUSABLE.sum()).item()
        self.unusable += count
        rate = reading.max_invalid_rate
        allowed = max(1, rate * total, min(rate * _FEWEST_FOR_A_RATE, total / 2))
        if count and self.unusable > allowed:
            self.note_refusal(str(too_many_unusable(self.unusable, total, new, reading)))

    def count_rejections(self, accepted: Iterable[bool], decided: pl.DataFrame, most: float) -> None:
        """Count newly judged groups, in order. `most` rejected in a row starve the gate, and the count starts anew."""
        for is_accepted in accepted:
            self.rejected_in_a_row = 0 if is_accepted else self.rejected_in_a_row + 1
            if self.rejected_in_a_row >= most:
                self.starvation = self.starvation or _describe_starvation(self.rejected_in_a_row, decided)
                self.rejected_in_a_row = 0

    def raise_first(self) -> None:
        """Raise `Refused` or else `Starved`, if one is noted. Each is raised once."""
        if self.refusals:
            message = " ".join(self.refusals)
            self.refusals = []
            raise Refused(message)
        if self.starvation:
            message = self.starvation
            self.starvation = None
            raise Starved(message)


def _describe_starvation(groups: int, decided: pl.DataFrame) -> str:
    message = f"The gate rejected {plural(groups, 'group')} in a row, so the trainer is getting nothing."
    rejections = decided.filter(~pl.col("decision").is_in(["admitted", "remainder"]))["decision"]
    if len(rejections):
        rule = rule_for(rejections.mode().sort()[0])
        message += f" The commonest decision was {rule.decision}: {rule.meaning}"
        message += f" (see {rule.setting})." if rule.setting else "."
    return f"{message} The gate can go on, and max_rejected_groups=None never raises this."
