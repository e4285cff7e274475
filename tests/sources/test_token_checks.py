"""The token checks give one verdict, whatever holds the records."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Gate, Policy, admit
from pipeline.conversations.sequences import TokenFault, sequences_of
from pipeline.sources.json.lines import decoder_for, scan_lines
from pipeline.sources.json.number_lists import JsonList
from pipeline.sources.measures import token_checks
from pipeline.sources.measures.records import measure_records
from pipeline.sources.memory import read_records
from pipeline.sources.request import request_for
from pipeline.vocabulary import HAS_TOKENS, TOKEN_FAULT
from tests.sources.writers import WRITERS, as_arrow, field_names
from tests.support import decisions, record

REQUEST = request_for([Policy()])
SOUND = {"token_ids": [5, 6, 7], "loss_mask": [0, 1, 1], "logprobs": [0.0, -0.5, -0.25]}
PAIR = {"prompt_ids": [5], "completion_ids": [6, 7]}
# Each record's token fields, and a part of its `detail`; None if it trains.
CASES = [
    (SOUND, None),
    (PAIR, None),
    ({"sequences": [SOUND, SOUND | {"loss_mask": [0, 0, 0]}]}, None),
    (SOUND | {"logprobs": [None, -0.5, -0.25]}, None),
    # One too long and one too short, so that the file's totals agree.
    (SOUND | {"logprobs": [0.0] * 4}, "differ in length"),
    (SOUND | {"logprobs": [0.0] * 2}, "differ in length"),
    (SOUND | {"loss_mask": [0, 0, 0]}, "no token trains"),
    (SOUND | {"token_ids": [5, None, 7]}, "not numbers"),
    (PAIR | {"completion_ids": []}, "no token trains"),
    (PAIR | {"completion_mask": [1]}, "differ in length"),
    ({"sequences": [SOUND, SOUND | {"token_ids": [5]}]}, "differ in length"),
    (PAIR | {"loss_mask": [0, 0, 1]}, None),
    (PAIR | {"loss_mask": [0, 0]}, "no token trains"),
    (PAIR | {"loss_mask": [1]}, "differ in length"),
    (SOUND | {"loss_mask": [-100, 1, 7]}, "below 0"),
    ({}, "no tokens"),
]
RECORDS = [record(number % 2, **fields) for number, (fields, _) in enumerate(CASES)]


def assert_verdicts(decided):
    for (_, fault), decision, detail in zip(CASES, decided["decision"], decided["detail"], strict=True):
        assert decision == ("untrainable" if fault else "admitted")
        assert (fault or "") in (detail or "")


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("mapped", [False, True])
def test_files(cli, kind, mapped):
    token_fields = [name for name in field_names(RECORDS) if name not in record()]
    nested = [record(number % 2, data=fields) for number, (fields, _) in enumerate(CASES)]
    WRITERS[kind](f"in.{kind}", nested if mapped else RECORDS)
    mappings = [f"input.columns.{name}=data.{name}" for name in token_fields if mapped]
    assert cli("run", f"input.path=in.{kind}", "output.dir=out", *mappings).code == 0
    assert_verdicts(decisions("out"))


@pytest.mark.parametrize(
    "convert",
    [list, as_arrow, pd.DataFrame, lambda records: pl.DataFrame(as_arrow(records))],
    ids=["dicts", "arrow", "pandas", "polars"],
)
def test_records_in_memory(convert):
    assert_verdicts(admit(convert(RECORDS)))


def test_a_gate():
    gate = Gate(Policy(groups={"size": len(RECORDS), "min_size": 1}))
    for each in RECORDS:
        gate.submit([each])
    gate.flush()
    assert gate.metrics()["untrainable"] == sum(fault is not None for _, fault in CASES)


def test_input_without_tokens_gains_no_column():
    assert HAS_TOKENS not in read_records([record(token_ids=None), record()], REQUEST)


def test_a_field_that_is_switched_off_is_not_checked():
    records = [record(**SOUND | {"logprobs": "n/a"})]
    assert admit(records)["decision"].to_list() == ["untrainable"]
    assert admit(records, Policy(input={"columns": {"logprobs": False}}))["decision"].to_list() == ["admitted"]


def test_sound_lists_are_never_read_token_by_token(monkeypatch):
    monkeypatch.setattr(token_checks, "sequences_of", None)
    monkeypatch.setattr(JsonList, "tolist", None)
    long = {name: values * 1000 for name, values in SOUND.items()}
    records = [long, PAIR, {"sequences": [long, PAIR]}]
    arrays = [{name: np.array(values) for name, values in long.items()}]
    assert from_json(records) == [(True, None)] * 3
    assert verdicts(read_records(records + arrays, REQUEST)) == [(True, None)] * 4


def expected(fields):
    try:
        return bool(sequences_of(fields)), None
    except TokenFault as fault:
        return True, str(fault)


def verdicts(columns):
    if HAS_TOKENS not in columns:
        return None
    return list(zip(columns[HAS_TOKENS], columns[TOKEN_FAULT], strict=True))


def from_json(records):
    text = "".join(json.dumps(each) + "\n" for each in records).encode()
    decoded = scan_lines(text, decoder_for(REQUEST)).records
    return verdicts(measure_records(decoded, REQUEST, set().union(*decoded)))


def token_records(ids, mask, logprobs, whole_field=st.nothing()):  # noqa: B008
    def lists(values):
        return st.lists(values, max_size=3) | st.lists(values, min_size=2, max_size=2) | whole_field

    counts = st.integers(0, 3)
    flat = {"token_ids": lists(ids), "loss_mask": lists(mask), "logprobs": lists(logprobs)}
    paired = {"prompt_ids": lists(ids), "completion_ids": lists(ids), "completion_mask": lists(mask)}
    counted = {"input_tokens": counts, "output_tokens": counts}
    one = st.one_of(
        st.fixed_dictionaries(flat),
        st.fixed_dictionaries({"token_ids": flat["token_ids"]}, optional=counted),
        st.fixed_dictionaries({}, optional=flat | paired | counted),
    )
    several = st.fixed_dictionaries({"sequences": st.lists(one.filter(bool) | st.none(), max_size=2) | whole_field})
    return st.lists(one | several, min_size=9, max_size=40).map(lambda records: [SOUND, *records])


ODD = st.sampled_from([None, True, False, 0.5, 1.0, 1e22, 1e-7, float("nan"), "1", [1], {"a": 1}, -1])
USUAL = st.sampled_from([0, 1, 1, 1, 10])


@given(token_records(USUAL | ODD, USUAL | ODD, USUAL | ODD, ODD | st.just("[1, 2]")))
def test_json_and_dicts_agree_with_reading_every_token(records):
    right = list(map(expected, records))
    assert from_json(records) == right
    assert verdicts(read_records(records, REQUEST)) == right


@settings(max_examples=60)
@given(
    token_records(st.sampled_from([1, 2, 2, None]), st.sampled_from([0, 0, 1, -1, None]), st.sampled_from([-0.5, None]))
    | token_records(st.sampled_from([1.0, 2.0, 0.5]), st.sampled_from([0.0, 0.5, float("nan")]), st.just(0.0))
)
def test_a_table_agrees_with_reading_every_token(records):
    table = pl.DataFrame(as_arrow(records))
    assert verdicts(read_records(table, REQUEST)) == list(map(expected, table.to_dicts()))
