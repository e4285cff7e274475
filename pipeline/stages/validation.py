"""Raw values of any type become typed fields. What can't be typed makes its record `invalid`."""

from collections.abc import Iterable
from functools import lru_cache, partial

import polars as pl

from pipeline.stages.columns import FIELD_TYPES, WORD
from pipeline.vocabulary import COMPONENT, ORDER, SCALAR_FIELDS

_NO_VALUE = ["", "na", "n/a", "#n/a", "<na>", "null", "none"]
_LARGEST_EXACT = 2**53
_WORDS = ("termination_reason", "status")
# In a long table these repeat so often that codes save a good part of the memory.
_REPEATED = ("environment", "task_id", "model")
_LONG_TABLE = 1 << 17


@lru_cache(maxsize=256)
def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """An id or word. 7, 7.0 and "7" are the same; empty text and NaN are missing."""
    value = pl.col(name)
    if dtype.is_float():
        whole = value.cast(pl.Int64, strict=False)
        return pl.when(whole == value).then(whole.cast(pl.String)).when(value.is_finite()).then(value.cast(pl.String))
    if dtype.is_nested():
        encoded = pl.struct(v=value).struct.json_encode()
        return pl.when(value.is_not_null()).then(encoded.str.strip_prefix('{"v":').str.strip_suffix("}"))
    text = value.bin.encode("hex") if dtype == pl.Binary else value.cast(pl.String)
    return pl.when(text != "").then(text)


@lru_cache(maxsize=256)
def as_number(name: str, dtype: pl.DataType) -> tuple[pl.Expr, pl.Expr | None]:
    """A finite float or null, and (for types that can hold something else) whether the value was no number."""
    unreadable = None
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        number = pl.col(name).cast(pl.Float64)
    else:
        text = as_text(name, dtype).str.strip_chars().str.to_lowercase()
        number = text.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
        unreadable = number.is_null() & ~text.is_in(_NO_VALUE)
    return pl.when(number.is_finite()).then(number), unreadable


@lru_cache(maxsize=256)
def _as_count(name: str, dtype: pl.DataType) -> tuple[pl.Expr, pl.Expr | None]:
    number, unreadable = (pl.col(name), None) if dtype.is_integer() else as_number(name, dtype)
    # A step may be -1, "before training". A negative length would turn a penalty into a bonus.
    fits = number.is_between(-_LARGEST_EXACT if name.endswith("step") else 0, _LARGEST_EXACT)
    if not dtype.is_integer():
        fits &= number == number.floor()
    return pl.when(fits).then(number.cast(pl.Int64, strict=False)), ~fits if unreadable is None else unreadable | ~fits


def _complaint(name: str, dtype: pl.DataType) -> pl.Expr:
    wanted = "a number" if name == "reward" else "a whole number" if name.endswith("step") else "a count of tokens"
    return pl.format(f"{name} is not {wanted}: {{}}", as_text(name, dtype).str.head(80))


def _validate(raw: pl.DataFrame) -> pl.DataFrame:
    typed, faults = {}, {}
    schema = raw.schema
    for name, dtype in schema.items():
        if name.startswith(COMPONENT):
            typed[name] = as_number(name, dtype)[0]
        elif name not in SCALAR_FIELDS:
            continue
        elif FIELD_TYPES[name] != pl.String:
            typed[name], unreadable = (as_number if name == "reward" else _as_count)(name, dtype)
            if unreadable is not None:
                faults[name] = unreadable
        elif dtype != pl.String or (raw[name] == "").any():
            typed[name] = as_text(name, dtype)
        if name in _WORDS or (name in _REPEATED and raw.height > _LONG_TABLE):
            typed[name] = typed.get(name, pl.col(name)).cast(WORD if name in _WORDS else pl.Categorical)
    found = raw.select(**{name: fault.any() for name, fault in faults.items()}).row(0, named=True) if faults else {}
    if details := [pl.when(faults[name]).then(_complaint(name, schema[name])) for name in found if found[name]]:
        typed["detail"] = pl.coalesce(*(["detail"] if "detail" in raw else []), *details)
    return raw.with_columns(**typed)


def _share_types(parts: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Give each kept field one type: numbers stay numbers, and any other mixture becomes text."""
    types: dict[str, set[pl.DataType]] = {}
    for part in parts:
        for name, dtype in part.schema.items():
            types.setdefault(name, set()).update({dtype} - {pl.Null()})
    mixed = {name for name, found in types.items() if len(found) > 1 and not all(t.is_numeric() for t in found)}
    mixed |= {name for name, found in types.items() if any(t.is_nested() for t in found)}
    shared = {name: pl.Categorical() if name in _REPEATED else pl.String() for name in mixed}
    return [
        part.with_columns(as_text(n, dtype).cast(shared[n]).alias(n) for n, dtype in part.schema.items() if n in mixed)
        if mixed
        else part
        for part in parts
    ]


def validate(raw: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One typed table from the readers' raw ones. `detail`, if present, is set exactly for invalid records."""
    return join([_validate(part) for part in raw])


def join(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """Typed tables as one, with every column that any of them has. The list is used up."""
    parts[:] = _share_types(parts)
    if len(parts) == 1:
        return parts[0]
    # Made contiguous a column at a time. Left to Polars, that happens later and for all columns at once.
    joined = pl.concat(parts, how="diagonal_relaxed")
    parts.clear()
    return pl.DataFrame([joined.drop_in_place(name).rechunk() for name in joined.columns])


def in_arrival_order(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply `input.order_by`. Ties keep file order, and records without the field come last."""
    key = frame[ORDER]
    if key.dtype == pl.String:
        key = key.str.strip_chars()
        key = key.set(key.str.to_lowercase().is_in([*_NO_VALUE, "nan"]), None)
        to_time = partial(key.str.replace("[Zz]$", "+00:00").str.to_datetime, "%+", strict=False)
        readings = (key.cast(pl.Int64, strict=False), key.cast(pl.Float64, strict=False), to_time())
        key = next((reading for reading in readings if reading.null_count() == key.null_count()), key)
    return frame.sort(pl.lit(key), nulls_last=True, maintain_order=True).drop(ORDER)
