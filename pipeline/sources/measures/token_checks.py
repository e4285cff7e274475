"""Whether a record has tokens, and what is wrong with them.

`conversations.sequences` says what a fault is. Reading every token to find one is slow, so a record is first tested in
ways that cost almost nothing, and is read in full only if those leave a doubt.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec

from pipeline.conversations.sequences import StoredSequence, TokenFault, sequences_of, stored_sequences
from pipeline.sources.json.number_lists import JsonList
from pipeline.vocabulary import HAS_TOKENS, TOKEN_FAULT

# A record with none of these has no tokens.
TOKEN_HOLDERS = ("token_ids", "completion_ids", "sequences")
_WHOLE_MASK = list[Annotated[int, msgspec.Meta(ge=0)] | bool]
_FLOAT_MASK = list[Annotated[float, msgspec.Meta(ge=0)]]


def _has_type(values: Any, list_type: Any, array_types: tuple[str, ...]) -> bool:
    """Whether this is a Python list of that type, or an array or tensor whose type's name begins so."""
    if type(values) is not list:
        return str(getattr(values, "dtype", "")).removeprefix("torch.").startswith(array_types)
    try:
        msgspec.convert(values, list_type)
    except msgspec.ValidationError:
        return False
    return True


def _are_plain_ids(ids: Any) -> bool:
    if type(ids) is JsonList:
        # A fraction, an exponent, true, false and null each hold one of these.
        return not any(letter in ids.text for letter in b".eEn")
    return not len(ids) or _has_type(ids, list[int], ("int", "uint"))


def _are_plain_logprobs(logprobs: Any) -> bool:
    if type(logprobs) is JsonList:
        return b"t" not in logprobs.text and b"f" not in logprobs.text
    return _has_type(logprobs, list[float | None], ("int", "float", "bfloat"))


def _plainly_trains(mask: Any) -> bool:
    if type(mask) is JsonList:
        text = mask.text
        if b"n" in text or b"E" in text or b"-" in text:
            return False
        return b"t" in text if b"e" in text else b"1" in text
    if _has_type(mask, _WHOLE_MASK, ("int", "uint", "bool")):
        trains = 1 in mask
    elif _has_type(mask, _FLOAT_MASK, ("float",)):
        total = sum(mask) if type(mask) is list else float(mask.sum())
        trains = 0 < total < math.inf
    else:
        return False
    return trains and (type(mask) is list or bool(mask.min() >= 0))


def _is_plainly_sound(sequence: StoredSequence) -> bool:
    trains = sequence.trained_at_end != 0 if sequence.loss_mask is None else _plainly_trains(sequence.loss_mask)
    return (
        trains
        and _are_plain_ids(sequence.token_ids)
        and _are_plain_ids(sequence.prompt_ids)
        and (sequence.logprobs is None or _are_plain_logprobs(sequence.logprobs))
    )


def check_tokens(records: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The columns `HAS_TOKENS` and `TOKEN_FAULT`, from each record's token fields under their standard names."""
    has_tokens: list[bool] = []
    faults: list[str | None] = []
    for fields in records:
        try:
            stored = stored_sequences(fields)
            if not all(map(_is_plainly_sound, stored)):
                sequences_of(fields)
        except TokenFault as fault:
            has_tokens.append(True)
            faults.append(str(fault))
        else:
            has_tokens.append(bool(stored))
            faults.append(None)
    return {HAS_TOKENS: has_tokens, TOKEN_FAULT: faults}
