"""A batch's token lists, checked and laid end to end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from pipeline.errors import Refused
from pipeline.sources.raw import column_at
from pipeline.stages.validation import as_number

_TYPES = {"token_ids": pl.Int64, "loss_mask": pl.Float32, "logprobs": pl.Float32}


def _field(records: pl.DataFrame, columns: Mapping[str, Any], name: str) -> pl.Series | None:
    path = columns.get(name, name)
    return column_at(records, path) if path else None


def _lists(records: pl.DataFrame, columns: Mapping[str, Any], name: str) -> pl.Series | None:
    column = _field(records, columns, name)
    if column is None or (column.dtype == pl.Null and name != "loss_mask"):
        return None
    try:
        if column.dtype == pl.String:  # JSON text, as in a CSV cell.
            return column.str.json_decode(pl.List(pl.Float64))
        return column if column.dtype == pl.List else column.cast(pl.List(_TYPES[name]))
    except pl.exceptions.PolarsError:
        raise Refused(
            f"{name} must hold a list of numbers in each record. Mend it, or set input.columns.{name}."
        ) from None


def token_counts(records: pl.DataFrame, columns: Mapping[str, Any]) -> list[int]:
    """Each record's length: of its token list, else as counted in it, else 0."""
    counts = (_field(records, columns, name) for name in ("input_tokens", "output_tokens"))
    numbers = [c.to_frame("n").select(as_number("n", c.dtype)[0]).to_series() for c in counts if c is not None]
    length = pl.sum_horizontal(pl.repeat(0, records.height), *numbers).cast(pl.Int64)
    if (token_ids := _lists(records, columns, "token_ids")) is not None:
        length = pl.coalesce(token_ids.list.len(), length)
    return pl.select(length).to_series().to_list()


def _refuse(records: pl.DataFrame, faulty: pl.Series, fault: str) -> None:
    if faulty.any():
        record = records.row(faulty.arg_true()[0], named=True)
        name = record.get("trajectory_id") or f"in group {record['group_index']}"
        raise Refused(f"The record {name} {fault}. Mend it, or leave such records out of the run.")


@dataclass(frozen=True)
class Tokens:
    """NumPy arrays. `lengths` cut the first three into records."""

    token_ids: Any
    loss_mask: Any
    logprobs: Any | None
    lengths: list[int]
    advantages: Any
    rewards: Any
    groups: list[int]

    @classmethod
    def of(cls, records: pl.DataFrame, columns: Mapping[str, Any]) -> "Tokens":
        lists = {name: _lists(records, columns, name) for name in _TYPES}
        if (token_ids := lists["token_ids"]) is None:
            raise Refused("These records have no token_ids. If they have another name, set input.columns.token_ids.")
        lengths = token_ids.list.len()
        flat: dict[str, Any] = {}
        for name, column in lists.items():
            if column is None:
                continue
            _refuse(records, column.is_null(), f"has no {name}")
            _refuse(records, column.list.len() != lengths, f"has {name} of another length than its token_ids")
            values = column.explode(empty_as_null=False).cast(_TYPES[name])
            # Context tokens often have no log-probability, and 0 times NaN would poison the loss.
            unknown = values.is_null() | ~values.is_finite() if values.has_nulls() or name == "logprobs" else None
            if unknown is not None and unknown.any():
                trained = unknown & pl.Series(flat["loss_mask"] != 0) if "loss_mask" in flat else unknown
                owners = lengths.cum_sum().search_sorted(trained.arg_true().head(1), side="right")
                _refuse(
                    records,
                    pl.int_range(len(lengths), eager=True).is_in(owners.cast(pl.Int64).implode()),
                    f"has a gap in its {name}",
                )
                values = values.zip_with(~unknown, pl.zeros(len(values), values.dtype, eager=True))
            flat[name] = values.to_numpy()
        ones = pl.ones(len(flat["token_ids"]), pl.Float32, eager=True).to_numpy() if "loss_mask" not in flat else None
        advantages, rewards = (
            records[name].fill_null(0).cast(pl.Float32).to_numpy() for name in ("advantage", "shaped_reward")
        )
        return cls(
            flat["token_ids"], flat.get("loss_mask", ones), flat.get("logprobs"), lengths.to_list(),
            advantages, rewards, records["group_index"].to_list(),
        )  # fmt: skip
