"""Tokens in the forms that Torch, verl and tinker take. Each library is imported only when it is asked for."""

from collections.abc import Sequence
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from pipeline.errors import Refused
from pipeline.trainers.tokens import Tokens


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise Refused(f"This needs {error.name}, which Admit leaves optional. Run: pip install {error.name}") from error


def _rows(flat: Any, tokens: Tokens) -> list[Any]:
    return [flat[start:end] for start, end in pairwise(accumulate(tokens.lengths, initial=0))]


def _padded(rows: Sequence[Any], dtype: Any, starts: Sequence[int], width: int, fill: int = 0) -> Any:
    """A tensor with each row at its start. With no rows, one of padding, so that a rank can still take its step."""
    shape = (max(len(rows), 1), width)
    table = np.full(shape, fill, dtype) if fill else np.zeros(shape, dtype)
    for target, row, start in zip(table, rows, starts, strict=False):
        target[start : start + len(row)] = row
    return _library("torch").from_numpy(table)


def _tensors(tokens: Tokens, pad_token_id: int, starts: Sequence[int], width: int) -> dict[str, Any]:
    present = np.ones(width, np.int64)
    tensors = {
        "input_ids": _padded(_rows(tokens.token_ids, tokens), np.int64, starts, width, pad_token_id),
        "attention_mask": _padded([present[:length] for length in tokens.lengths], np.int64, starts, width),
        "loss_mask": _padded(_rows(tokens.loss_mask, tokens), np.float32, starts, width),
    }
    if tokens.logprobs is not None:
        tensors["logprobs"] = _padded(_rows(tokens.logprobs, tokens), np.float32, starts, width)
    for name, values in (("advantages", tokens.advantages), ("rewards", tokens.rewards)):
        tensors[name] = _padded([values], np.float32, [0], max(len(values), 1))[0]
    return tensors


def to_torch(tokens: Tokens, pad_token_id: int) -> dict[str, Any]:
    # Two tokens are the fewest that leave one after the shift by one.
    return _tensors(tokens, pad_token_id, [0] * len(tokens.lengths), max([2, *tokens.lengths]))


def to_verl(tokens: Tokens, pad_token_id: int) -> Any:
    """Prompts are padded on the left and responses on the right. A response begins at the first token that trains."""
    torch = _library("torch")
    prompts = [int(mask.nonzero()[0][0]) if mask.any() else len(mask) for mask in _rows(tokens.loss_mask, tokens)]
    split = max([1, *prompts])
    width = split + max([1, *(length - prompt for length, prompt in zip(tokens.lengths, prompts, strict=True))])
    whole = _tensors(tokens, pad_token_id, [split - prompt for prompt in prompts], width)
    mask = whole["loss_mask"][:, split:]
    is_last = (mask != 0) & ((mask != 0).flip(1).cumsum(1).flip(1) == 1)
    tensors = {
        "input_ids": whole["input_ids"],
        "attention_mask": whole["attention_mask"],
        "position_ids": (whole["attention_mask"].cumsum(1) - 1).clamp(min=0),
        "prompts": whole["input_ids"][:, :split],
        "responses": whole["input_ids"][:, split:],
        "response_mask": (mask != 0).to(torch.int64),
        "token_level_rewards": is_last * whole["rewards"][:, None],
        "advantages": mask * whole["advantages"][:, None],
    }
    if "logprobs" in whole:
        tensors["rollout_log_probs"] = whole["logprobs"][:, split:]
    uids = np.array([str(group) for group in tokens.groups] or ["empty"], dtype=object)
    return _library("verl").DataProto.from_dict(tensors, {"uid": uids})


def to_tinker(tokens: Tokens) -> list[Any]:
    """Targets, log-probabilities and advantages line up with every token but the first."""
    tinker = _library("tinker")
    if tokens.logprobs is None:
        raise Refused("tinker's losses need logprobs, and these records have none. Record them with the token_ids.")
    rows = (_rows(flat, tokens) for flat in (tokens.token_ids, tokens.loss_mask, tokens.logprobs))
    return [
        tinker.Datum(
            model_input=tinker.ModelInput.from_ints(ids[:-1].tolist()),
            loss_fn_inputs={
                name: tinker.TensorData.from_numpy(values[1:].copy())
                for name, values in (("target_tokens", ids), ("logprobs", logprobs), ("advantages", mask * advantage))
            },
        )
        for ids, mask, logprobs, advantage in zip(*rows, tokens.advantages, strict=True)
    ]
