"""`admit()`: the batch job's decisions, for records in memory."""

from typing import Any

import polars as pl

from pipeline.config.policy import Policy
from pipeline.forks import refuse_forked_child
from pipeline.sources.memory import read_records
from pipeline.sources.request import request_for
from pipeline.stages.decide import decide, prepare
from pipeline.stages.decisions_table import decisions_table


def admit(records: Any, policy: Policy | None = None) -> pl.DataFrame:
    """The `decisions` table for a Polars, pandas or Arrow table, or a list of dicts.

    `row` is each record's position, from 1. At the failure limit, eligible records come back as `withheld`.
    Raises `Refused` where `admit run` would exit with 2.
    """
    refuse_forked_child()
    policy = Policy.model_validate(policy or {})
    prepared = prepare([read_records(records, request_for([policy]))], policy.input)
    return decisions_table(decide(prepared, policy).records, policy)
