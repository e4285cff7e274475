"""Writing the gate's rewards and advantages into verl's rows, which lie in its TransferQueue."""

from collections.abc import Mapping
from typing import Any

import torch
import transfer_queue
from tensordict import TensorDict

from pipeline.integrations.verl.records import PARTITION, Row


def write_rewards(rewards: Mapping[str, float], tags: Mapping[str, Row]) -> None:
    """Replace the reward of each of these rows, by key. verl keeps a reward on a response's last token."""
    scores = [torch.zeros(tags[key]["response_len"]) for key in rewards]
    for score, reward in zip(scores, rewards.values(), strict=True):
        score[-1] = reward
    _write(list(rewards), rm_scores=scores)


def write_advantages(keys: list[str], advantages: Mapping[str, float]) -> None:
    """Give each trained token its row's advantage. The rows that verl added as padding have none."""
    masks = transfer_queue.kv_batch_get(keys=keys, partition_id=PARTITION, select_fields=["response_mask"])
    rows = [mask.float() * advantages.get(key, 0.0) for key, mask in zip(keys, masks["response_mask"], strict=True)]
    _write(keys, advantages=rows, returns=rows)


def _write(keys: list[str], **fields: list[Any]) -> None:
    nested = {name: torch.nested.as_nested_tensor(rows, layout=torch.jagged) for name, rows in fields.items()}
    transfer_queue.kv_batch_put(keys=keys, partition_id=PARTITION, fields=TensorDict(nested, batch_size=len(keys)))
