"""A share's rows in the forms that Torch, verl and tinker take. Each library is imported only when it is asked for."""

import math
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np

from pipeline.errors import Refused
from pipeline.trainers.arrays import Arrays, ShareRows, padded, padded_on_the_right
from pipeline.trainers.rows import Row


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise Refused(f"This needs {error.name}, which Admit leaves optional. Run: pip install {error.name}") from error


def as_tensors(arrays: Arrays) -> dict[str, Any]:
    """Torch tensors that share the arrays' memory."""
    torch = _library("torch")
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _prompt_length(row: Row) -> int:
    """The number of tokens before the first that trains."""
    if row.loss_mask is None or not row.loss_mask.any():
        return row.length
    return row.length - len(row.loss_mask) + int(row.loss_mask.nonzero()[0][0])


def to_verl(share: ShareRows, pad_token_id: int, multiple_of: int) -> Any:
    """A `DataProto`. Prompts are padded on the left, and responses on the right."""
    if not (isinstance(multiple_of, Integral) and multiple_of >= 1):
        raise Refused(f"multiple_of={multiple_of!r} must be a whole number, 1 or more.")
    prompt_lengths = [_prompt_length(row) for row in share.rows]
    response_lengths = [row.length - prompt for row, prompt in zip(share.rows, prompt_lengths, strict=True)]
    split = max([1, *prompt_lengths])
    width = split + max([1, *response_lengths])
    height = math.ceil(max(len(share.rows), 1) / multiple_of) * multiple_of
    arrays = padded(share, pad_token_id, [split - prompt for prompt in prompt_lengths], height, width)

    whole = as_tensors(arrays)
    mask = whole["loss_mask"][:, split:]
    trains = mask != 0
    trained_from_here_on = trains.flip(1).cumsum(1).flip(1)
    rewards = (trains & (trained_from_here_on == 1)) * whole["rewards"][:, None]
    tensors = {
        "input_ids": whole["input_ids"],
        "attention_mask": whole["attention_mask"],
        "position_ids": (whole["attention_mask"].cumsum(1) - 1).clamp(min=0),
        "prompts": whole["input_ids"][:, :split],
        "responses": whole["input_ids"][:, split:],
        "response_mask": trains.long(),
        "token_level_scores": rewards.clone(),
        "token_level_rewards": rewards,
        "advantages": mask * whole["advantages"][:, None],
    }
    if share.has_logprobs:
        tensors["rollout_log_probs"] = whole["logprobs"][:, split:]
    # Padding rows are a group of their own, so that they move no baseline.
    uids = [str(group) for group in share.groups] + ["empty"] * (height - len(share.rows))
    others = {"uid": np.array(uids, dtype=object), "record_index": arrays["record_index"]}
    return _library("verl").DataProto.from_dict(tensors, others)


def to_tinker(share: ShareRows) -> list[Any]:
    """One `Datum` a row. Targets, log-probabilities and advantages line up with every token but the first."""
    tinker = _library("tinker")
    if not share.has_logprobs:
        raise Refused("tinker's losses need logprobs, and these records have none. Record them with the token_ids.")
    arrays = padded_on_the_right(share, pad_token_id=0)
    data = []
    for number, row in enumerate(share.rows):
        targets = slice(1, row.length)
        inputs = {
            "target_tokens": arrays["input_ids"][number, targets],
            "logprobs": arrays["logprobs"][number, targets],
            "advantages": arrays["loss_mask"][number, targets] * arrays["advantages"][number],
        }
        data.append(
            tinker.Datum(
                model_input=tinker.ModelInput.from_ints(arrays["input_ids"][number, : row.length - 1].tolist()),
                loss_fn_inputs={name: tinker.TensorData.from_numpy(values.copy()) for name, values in inputs.items()},
            )
        )
    return data
