"""A record's three forms of tokens, and sequences built from turns."""

import numpy as np
import pytest

from pipeline.conversations.sequences import TokenFault, TokenSequence, sequences_of, token_fields
from pipeline.conversations.turns import SequenceBuilder

WHOLE = {"token_ids": [5, 6, 7], "loss_mask": [0, 0, 1], "logprobs": [0.0, 0.0, -1.0]}
PAIR = {"prompt_ids": [5, 6], "completion_ids": [7], "logprobs": [-1.0]}


@pytest.mark.parametrize(
    "record",
    [
        WHOLE,
        PAIR,
        PAIR | {"token_ids": [5, 6, 7], "logprobs": WHOLE["logprobs"]},
        {"sequences": [PAIR], "token_ids": None},
        WHOLE | {"loss_mask": None, "input_tokens": 2, "output_tokens": 1.0},
        WHOLE | {"token_ids": "[5.0, 6, 7]", "loss_mask": np.array([False, False, True])},
    ],
)
def test_each_form_gives_the_same_sequence(record):
    assert sequences_of(record) == [TokenSequence(**WHOLE)]


def test_a_mask_is_not_guessed():
    assert sequences_of({"token_ids": [5, 6, 7], "output_tokens": 1})[0].loss_mask is None
    assert sequences_of({"token_ids": [5, 6, 7], "output_tokens": 3})[0].loss_mask == [1, 1, 1]


@pytest.mark.parametrize("record", [{}, {"token_ids": [], "sequences": []}, {"prompt_ids": [1]}, {"loss_mask": [1]}])
def test_a_record_may_have_no_tokens(record):
    assert sequences_of(record) == []


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        (WHOLE | {"loss_mask": [1]}, "differ in length"),
        (WHOLE | {"loss_mask": []}, "differ in length"),
        (PAIR | {"logprobs": [0, 0]}, "differ in length"),
        ({"sequences": [WHOLE, PAIR | {"completion_mask": [1, 1]}]}, "differ in length"),
        (WHOLE | {"token_ids": ["a", "b", "c"]}, "not numbers"),
        (WHOLE | {"token_ids": [5, 6, float("nan")]}, "not numbers"),
        (WHOLE | {"loss_mask": [0, None, 1]}, "not numbers"),
        ({"sequences": [[1, 2]]}, "not a list of objects"),
        (WHOLE | {"loss_mask": [0, 0, 0]}, "no token trains"),
        ({"prompt_ids": [5], "completion_ids": []}, "no token trains"),
    ],
)
def test_faults_are_named(record, fault):
    with pytest.raises(TokenFault, match=fault):
        sequences_of(record)


def test_each_sampled_token_trains_once_in_its_own_context():
    builder = SequenceBuilder()
    builder.add_turn([1], [2], [-0.2])
    builder.add_turn([8], [9], [-0.9])  # A sub-agent.
    builder.add_turn([1, 2, 3], [4], [-0.4])
    builder.add_turn([1, 2, 5], [6])  # History was rewritten.
    assert builder.sequences() == [
        TokenSequence([1, 2, 3, 4], [0, 1, 0, 1], [0.0, -0.2, 0.0, -0.4]),
        TokenSequence([8, 9], [0, 1], [0.0, -0.9]),
        TokenSequence([1, 2, 5, 6], [0, 0, 0, 1], [0.0, 0.0, 0.0, None]),
    ]
    assert sequences_of(token_fields(builder.sequences())) == builder.sequences()
