"""The columns that a format-1 run's decisions lack, worked out from those that they have."""

from pipeline.runs.manifest import Manifest
from pipeline.vocabulary import BYTE_COLUMNS

_ELIGIBLE_BUT_UNFINISHED = "training_reward is not null and (ending != 'done' or reward is null)"


def _included(manifest: Manifest) -> str:
    if not (manifest.config["reward"]["weights"] and manifest.config["train_on_error"]):
        return _ELIGIBLE_BUT_UNFINISHED
    # Format 1 stored no components, so a 0 may have been earned or have come from a missing one. That is unknown.
    return f"case when {_ELIGIBLE_BUT_UNFINISHED} then true when training_reward = 0 then null else false end"


def missing_columns(manifest: Manifest) -> dict[str, str]:
    """SQL for each column that the run didn't store, in words that both DuckDB and Polars read."""
    if manifest.format_version > 1:
        return {}
    return {"included": _included(manifest), **dict.fromkeys(BYTE_COLUMNS, "cast(null as bigint)")}
