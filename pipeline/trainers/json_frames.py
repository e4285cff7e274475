"""A batch's JSON lines as a frame. Token lists go straight to Polars, without a Python object for each token."""

from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from pipeline.sources.json.text import parse
from pipeline.sources.shapes import Shapes
from pipeline.vocabulary import ADDED_COLUMNS

_TOKEN_FIELDS = ("token_ids", "loss_mask", "logprobs")
_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NULL = msgspec.Raw(b"null")


def _number_lists(texts: pl.Series) -> pl.Expr:
    # Decoded as integers, 0.7 would silently become 0.
    has_fractions = texts.str.contains_any([".", "e", "E"]).any()
    return pl.col(texts.name).str.json_decode(pl.List(pl.Float64 if has_fractions else pl.Int64))


def _with_token_lists_apart(lines: list[bytes]) -> tuple[list[dict[str, Any]], pl.DataFrame]:
    fields = list(map(_split, lines))
    names = [name for name in _TOKEN_FIELDS if any(name in record for record in fields)]
    texts = pl.DataFrame({name: [str(record.get(name, _NULL), "utf-8") for record in fields] for name in names})
    # Polars spreads the parts over its threads.
    decoded = list(map(_number_lists, texts))
    lists = pl.concat(pl.collect_all(part.lazy().select(decoded) for part in texts.iter_slices(64)))
    blanked = (record | {name: _NULL for name in names if name in record} for record in fields)
    return list(map(parse, map(msgspec.json.encode, blanked))), lists


def json_frame(lines: list[bytes], shapes: Shapes) -> pl.DataFrame:
    records, lists = None, pl.DataFrame()
    if b'"token_ids"' in lines[0]:
        with suppress(ValueError, pl.exceptions.PolarsError):  # NaN, or something other than numbers.
            records, lists = _with_token_lists_apart(lines)
    records = records or list(map(parse, lines))
    table = pl.DataFrame(shapes.table(shapes.observe(records))).with_columns(*lists)
    return table.drop(ADDED_COLUMNS).hstack(table.select(ADDED_COLUMNS).cast({"advantage": pl.Float64}))
