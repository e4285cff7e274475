"""What the decisions of a format-1 run lack, worked out from what they have."""

from pipeline.runs.manifest import Manifest

_UNFINISHED = "training_reward is not null and (ending != 'done' or reward is null)"


def included_sql(manifest: Manifest) -> str | None:
    """SQL for the column `included`, which DuckDB and Polars both read. None if the run stores the column."""
    if manifest.format_version > 1:
        return None
    if not (manifest.config["reward"]["weights"] and manifest.config["train_on_error"]):
        return f"({_UNFINISHED})"
    # Format 1 stored no components, so a 0 may have been earned or have come from a missing one. That is unknown.
    return f"(case when {_UNFINISHED} then true when training_reward = 0 then null else false end)"
