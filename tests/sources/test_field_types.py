"""One rule gives a field its type."""

import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.sources import field_types
from pipeline.sources.field_types import FieldTypes, deciding_column, with_common_types
from pipeline.sources.json.frames import frame_of, observe_lines

SCALARS = st.none() | st.booleans() | st.sampled_from([0, 1, 2**60, 2**70, 0.5, 1.0, "", "1", "\ud83d"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner), max_leaves=4
)


def observed(*parts, columns=None):
    types = FieldTypes(columns)
    for records in parts:
        types.observe(records)
    return types


@given(st.lists(VALUES, min_size=1, max_size=3), st.integers(0, 3))
def test_every_value_can_be_had_back_however_the_records_were_cut(values, cut):
    records = [{"x": value} for value in values]
    types = observed(records[:cut], records[cut:])
    assert types.types == observed(records).types
    stored = types.frame(records)["x"].to_list()
    if types.json_text_fields:
        stored = [text and json.loads(text) for text in stored]
    assert json.dumps(stored) == json.dumps(values)


@pytest.mark.parametrize(("name", "dtype"), [("reward", pl.Float64), ("score", pl.Float64), ("other", pl.String)])
def test_integers_become_floats_only_in_a_quantity(name, dtype):
    records = [{name: 1}, {name: 0.5}]
    assert observed(records, columns={"reward": "score"}).frame(records)[name].dtype == dtype


def test_tables_follow_the_same_rule():
    tables = [pl.DataFrame({"reward": [1], "n": [1], "o": [{"a": None}]}), pl.DataFrame({"reward": [0.5], "n": [0.5]})]
    tables.append(pl.DataFrame({"o": [{"a": "x"}]}))
    types = FieldTypes()
    for table in tables:
        types.observe_schema(table.schema)
    rows = pl.concat(map(types.conform, tables)).rows()
    assert rows == [(1.0, "1", {"a": None}), (0.5, "0.5", None), (None, None, {"a": "x"})]


def test_keys_that_vary_are_not_looked_up_in_every_record(monkeypatch):
    seen = []
    type_of = field_types._type_of
    monkeypatch.setattr(field_types, "_type_of", lambda values, **how: seen.extend(values) or type_of(values, **how))
    types = observed([{"files": {f"file{n}": n}, f"field{n}": n} for n in range(100)])
    assert (types.json_text_fields, len(seen)) == (["files"], 200)


@given(st.lists(SCALARS.filter(lambda value: value != ""), min_size=2, max_size=2))
def test_a_deciding_column_is_the_same_from_one_table_or_two(values):
    parts = with_common_types([deciding_column([value]).to_frame("x") for value in values])
    assert pl.concat(parts)["x"].to_list() == deciding_column(values).to_list()


NUMBER_LISTS = st.lists(st.sampled_from([0, -7, 2**40]) | st.floats() | st.none(), max_size=3)


@given(st.lists(NUMBER_LISTS | st.none(), min_size=1, max_size=4), st.sampled_from([",", ", ", " ,\t"]))
def test_token_lists_read_from_their_text_equal_parsed_ones(lists, comma):
    records = [{"logprobs": each} for each in lists]
    lines = [json.dumps(each, separators=(comma, ":")).encode() for each in records]
    types = FieldTypes()
    observe_lines(types, lines)
    assert types.types == observed(records).types
    assert frame_of(lines, types).equals(types.frame(records))
