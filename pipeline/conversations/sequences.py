"""Token sequences, and the three forms in which a record may hold them.

A rollout has several sequences when a prompt doesn't continue what came before, as after compaction or in a sub-agent.
Joining those would score tokens in a context that the model never saw.
"""

import math
from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypedDict, cast

from pipeline.conversations.messages import from_json_text
from pipeline.values import plain
from pipeline.vocabulary import TOKEN_FIELDS

# Every field that `sequences_of` reads.
FIELDS_READ_FOR_TOKENS = (*TOKEN_FIELDS, "completion_logprobs", "input_tokens", "output_tokens")
NO_TOKEN_TRAINS = "no token trains"


class TokenFault(ValueError):
    """A record's token lists can't be trained on. The message says why, and suits a decision's `detail`."""


@dataclass
class TokenSequence:
    """One context as the model saw it. The lists have one length.

    `loss_mask` is 0 for a token that doesn't train, and is None if the record doesn't say which do. An entry of
    `logprobs` is None where it is not known.
    """

    token_ids: list[int]
    loss_mask: list[float] | None
    logprobs: list[float | None] | None = None

    @property
    def trains(self) -> bool:
        """Whether any token trains, or may."""
        return self.loss_mask is None or any(self.loss_mask)


class TokenFields(TypedDict, total=False):
    """The fields in which a record holds its tokens: the three lists, or `sequences` of them."""

    token_ids: list[int]
    loss_mask: list[float] | None
    logprobs: list[float | None] | None
    sequences: list["TokenFields"]


@dataclass(slots=True)
class StoredSequence:
    """A sequence's lists as its record holds them, which may be arrays or tensors. Their values are not checked.

    The tokens are `prompt_ids`, which may be none, and then `token_ids`. `loss_mask` and `logprobs` each
    cover `token_ids`, or else all the tokens. Without a mask, the last `trained_at_end` tokens train, and None there
    means that nobody can tell.
    """

    prompt_ids: Collection[Any]
    token_ids: Collection[Any]
    loss_mask: Collection[Any] | None
    trained_at_end: int | None
    logprobs: Collection[Any] | None


def stored_sequences(record: Mapping[str, Any]) -> list[StoredSequence]:
    """A record's sequences, in whichever form it has them, without reading any token; none if it has no tokens.

    A null field is an absent one, and a list may be JSON text. Raises `TokenFault` if the lists differ in length.
    """
    listed = _list(record, "sequences")
    if listed is None or not len(listed):
        only = _stored_sequence(record)
        return [] if only is None else [only]
    if not all(type(each) is dict or isinstance(each, Mapping) for each in listed):
        raise TokenFault("sequences is not a list of objects")
    return [found for found in map(_stored_sequence, listed) if found is not None]


def sequences_of(record: Mapping[str, Any]) -> list[TokenSequence]:
    """A record's sequences as checked Python lists.

    Raises `TokenFault` if the lists differ in length or are not numbers, or if no token trains.
    """
    sequences = [_checked(each) for each in stored_sequences(record)]
    if sequences and not any(each.trains for each in sequences):
        raise TokenFault(NO_TOKEN_TRAINS)
    return sequences


def token_fields(sequences: Sequence[TokenSequence]) -> TokenFields:
    """The fields for a record with these sequences: none, the three lists for one, or `sequences` for several."""
    if len(sequences) > 1:
        return {"sequences": [token_fields([each]) for each in sequences]}
    if not sequences:
        return {}
    (only,) = sequences
    fields: TokenFields = {"token_ids": only.token_ids, "loss_mask": only.loss_mask}
    if only.logprobs is not None:
        fields["logprobs"] = only.logprobs
    return fields


def _stored_sequence(fields: Mapping[str, Any]) -> StoredSequence | None:
    token_ids = _list(fields, "token_ids")
    loss_mask = None if token_ids is None else _list(fields, "loss_mask")
    has_mask = loss_mask is not None and len(loss_mask) > 0
    # A prompt and a completion say which tokens train, which `token_ids` alone doesn't.
    paired = None if has_mask else _prompt_and_completion(fields)
    if paired is not None:
        return paired
    if token_ids is None or not (len(token_ids) or has_mask):
        return None
    logprobs = _filled_list(fields, "logprobs")
    _check_length("loss_mask", loss_mask, "token_ids", token_ids)
    _check_length("logprobs", logprobs, "token_ids", token_ids)
    trained_at_end = None if has_mask else _counted_completion(fields, len(token_ids))
    return StoredSequence((), token_ids, loss_mask, trained_at_end, logprobs)


def _prompt_and_completion(fields: Mapping[str, Any]) -> StoredSequence | None:
    if fields.get("prompt_ids") is None or fields.get("completion_ids") is None:
        return None
    prompt = _list(fields, "prompt_ids")
    completion = _list(fields, "completion_ids")
    if prompt is None or completion is None or not len(prompt) + len(completion):
        return None
    mask = _list(fields, "completion_mask")
    _check_length("completion_mask", mask, "completion_ids", completion)
    if mask is None:
        mask = _filled_list(fields, "loss_mask")
    logprobs = _filled_list(fields, "completion_logprobs")
    if logprobs is None:
        logprobs = _filled_list(fields, "logprobs")
    for name, values in (("loss_mask", mask), ("logprobs", logprobs)):
        if values is not None and len(values) != len(prompt) + len(completion):
            _check_length(name, values, "completion_ids", completion)
    return StoredSequence(prompt, completion, mask, len(completion), logprobs)


def _counted_completion(fields: Mapping[str, Any], length: int) -> int | None:
    """`output_tokens`, if the record's counts account for the whole length of its tokens."""
    written = token_count(fields.get("output_tokens"))
    if written is None or written > length:
        return None
    return written if written == length or token_count(fields.get("input_tokens")) == length - written else None


def token_count(value: Any) -> int | None:
    """A record's `input_tokens` or `output_tokens`, from a number of any type or from text. None if it is no count."""
    number = value if type(value) is int else from_json_text(plain(value))
    return int(number) if isinstance(number, int | float) and 0 <= number < math.inf else None


def _check_length(name: str, values: Sized | None, ids_name: str, token_ids: Sized) -> None:
    if values is not None and len(values) != len(token_ids):
        raise TokenFault(f"its token lists differ in length: {ids_name} and {name}")


def _not_numbers(name: str) -> TokenFault:
    return TokenFault(f"its token lists are not numbers: {name}")


def _list(fields: Mapping[str, Any], name: str) -> Collection[Any] | None:
    value: Collection[Any] | None = fields.get(name)
    if value is None or type(value) is list or getattr(value, "ndim", None) == 1:
        return value
    return _other_list(value, name)


def _other_list(value: Any, name: str) -> Collection[Any] | None:
    """From a value that is neither a plain list nor a flat array."""
    if isinstance(value, str):
        value = from_json_text(value or "null")
    # pandas has NaN in an empty cell.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    is_list = hasattr(value, "__len__") and not hasattr(value, "ndim")
    if not is_list or isinstance(value, str | bytes | Mapping):
        raise _not_numbers(name)
    return cast(Collection[Any], value)


def _filled_list(fields: Mapping[str, Any], name: str) -> Collection[Any] | None:
    """None for an empty list too, which is what servers give for what they were not asked for."""
    values = _list(fields, name)
    return values if values is not None and len(values) else None


def _checked(stored: StoredSequence) -> TokenSequence:
    token_ids = _token_ids(stored.prompt_ids) + _token_ids(stored.token_ids)
    mask: list[float] | None = None
    if stored.loss_mask is not None:
        mask = _numbers(stored.loss_mask, "loss_mask", {int, float, bool})
        if not -math.inf < sum(mask) < math.inf:
            raise _not_numbers("loss_mask")
        # Such as the -100 of Transformers' `labels`, which would train the prompt backwards.
        if min(mask, default=0) < 0:
            raise TokenFault("its loss_mask has values below 0")
    elif stored.trained_at_end is not None:
        mask = [1] * stored.trained_at_end
    logprobs = None
    if stored.logprobs is not None:
        logprobs = _numbers(stored.logprobs, "logprobs", {int, float, type(None)})
        if mask is not None and any(mask[: -len(logprobs)]):
            # Tokens of the prompt train, and the usual 0 would pass for their log-probability.
            logprobs = [None] * (len(mask) - len(logprobs)) + logprobs
    return TokenSequence(token_ids, _padded_in_front(mask, len(token_ids)), _padded_in_front(logprobs, len(token_ids)))


def _padded_in_front(values: list[Any] | None, length: int) -> list[Any] | None:
    if values is None or len(values) == length:
        return values
    return [0] * (length - len(values)) + values


def _numbers(given: Collection[Any], name: str, allowed: set[type]) -> list[Any]:
    values = given if type(given) is list else list(plain(given))
    if allowed.issuperset(map(type, values)):
        return values
    values = [plain(each) for each in values]
    if not allowed.issuperset(map(type, values)):
        raise _not_numbers(name)
    return values


def _token_ids(given: Collection[Any]) -> list[int]:
    if type(given) is list and {int}.issuperset(map(type, given)):
        return given
    # Tables often hold whole numbers as floats.
    numbers = _numbers(given, "token_ids", {int, float})
    if any(each % 1 for each in numbers):
        raise _not_numbers("token_ids")
    return [int(each) for each in numbers]
