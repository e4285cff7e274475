"""`admit()`: the batch job's decisions, for records in memory."""

from typing import Any

import polars as pl

from pipeline.config.policy import Policy
from pipeline.sources.memory import read_records
from pipeline.sources.request import request_for
from pipeline.stages.decide import decide, decisions_table, prepare


def admit(records: Any, policy: Policy | None = None) -> pl.DataFrame:
    """The `decisions` table for a Polars, pandas or Arrow table, or a list of dicts.

    `row` is each record's position, from 1. At the failure limit, eligible records come back as `withheld`.
    Raises `Refused` where `admit run` would exit with 2.
    """
    policy = Policy.model_validate(policy or {})
    prepared = prepare([read_records(records, request_for([policy]))], policy.input)
    return decisions_table(decide(prepared, policy).records, policy)
