"""The rules that judge one record at a time: its ending, its grade, its age and `where`."""

import polars as pl

from pipeline.config.expressions import Expression
from pipeline.config.policy import Policy, Staleness
from pipeline.errors import Refused
from pipeline.stages.columns import UNDECIDED, first_that_applies, is_coded, record_id, require
from pipeline.stages.rewards import grade
from pipeline.vocabulary import COMPONENT, DECISION_COLUMNS, SCALAR_FIELDS, kept_name


def is_off_policy(frame: pl.DataFrame, staleness: Staleness) -> pl.Expr:
    """True where the lag is above `max_lag`, negative or unknown."""
    require(frame, "policy_step", "staleness.max_lag")
    if staleness.current_step is None:
        require(frame, "step", "staleness.max_lag without staleness.current_step")
    current = pl.col("step") if staleness.current_step is None else staleness.current_step
    return ~(current - pl.col("policy_step")).is_between(0, staleness.max_lag).fill_null(False)


def _fails_where(frame: pl.DataFrame, where: str, kept: tuple[str, ...]) -> pl.Expr:
    fields = {}
    for name in Expression("where", where, "predicate").fields:
        if name == "trajectory_id":
            fields[name] = record_id(frame)
            continue
        if name not in SCALAR_FIELDS and name not in kept:
            if name in DECISION_COLUMNS:
                raise Refused(
                    f"where sees a record's own fields, and {name} is added later. Use termination_reason or reward."
                )
            raise Refused(
                f"where uses {name}, which is not a standard field. If the records have it, add input.keep=[{name}]. "
                "Text goes in single quotes."
            )
        require(frame, kept_name(name), "where")
        column = pl.col(kept_name(name))
        fields[name] = column.cast(pl.String) if is_coded(frame.schema[kept_name(name)]) else column
    try:
        values = frame.select("row", **fields)
        passes = values.with_columns(Expression("where", where, "predicate").parsed.alias("@passes"))["@passes"]
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise Refused(f"where can't be applied: {cause}. Ids are text, so write task_id = '7'.") from None
    if passes.dtype not in (pl.Boolean, pl.Null):
        raise Refused(f"where gives {passes.dtype} values, not true or false. Write a comparison, as in reward > 0.")
    return pl.lit(~passes.cast(pl.Boolean).fill_null(False))


def screen(frame: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Decide `discarded` through `filtered`. Records that stay undecided are eligible."""
    for name in policy.reward.weights or ():
        if COMPONENT + name not in frame:
            raise Refused(
                f"reward.weights names {name!r}, which no record has among its reward_components. Check the name; "
                "if the components lie elsewhere, set input.columns.reward_components=<their field>."
            )
    ending = pl.col("ending")
    rules = {"discarded": ending == "discarded"}
    if not policy.train_on_truncation:
        rules["truncation"] = ending == "truncation"
    if not policy.train_on_timeout:
        rules["timeout"] = ending == "timeout"
    if not policy.train_on_error:
        rules["error"] = ending == "error"
        rules["ungraded"] = (ending == "done") & grade(policy.reward).is_null()
    filters = {}
    if policy.staleness.max_lag is not None:
        filters["off_policy"] = is_off_policy(frame, policy.staleness)
    if policy.where is not None:
        filters["filtered"] = _fails_where(frame, policy.where, policy.kept_fields)
    added = [first_that_applies(rules | filters)]
    if masked := [rules[name] for name in policy.advantage.keep_in_baseline if name in rules]:
        # Left out of the loss by a flag, and by nothing else.
        passes_filters = ~pl.any_horizontal(False, *filters.values())
        added.append((UNDECIDED & pl.any_horizontal(masked) & passes_filters).alias("@masked"))
    return frame.with_columns(added)
