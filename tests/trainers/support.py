"""Builders that the trainers' tests share."""

from tests.support import record

ROLES = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}]


def chat(turns):
    """Messages from words, whose first letters give their roles."""
    return [{"role": ROLES[turn[0]], "content": turn} for turn in turns.split()]


def calling(arguments, call_id="c1"):
    """A reply that calls a tool."""
    call = {"id": call_id, "type": "function", "function": {"name": "add", "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def tokens(read, written, first=1):
    """The token lists of a prompt and a reply."""
    return {
        "token_ids": list(range(first, first + read + written)),
        "loss_mask": [0] * read + [1] * written,
        "logprobs": [0.0] * read + [-0.5] * written,
    }


def ragged_records(rng, groups=5):
    """Groups of uneven sizes and lengths. Some rollouts have several sequences, and some an unknown log-probability."""
    records = []
    for task in range(groups):
        for _ in range(rng.randint(2, 4)):
            sequences = [tokens(rng.randint(1, 6), rng.randint(2, 9), rng.randint(1, 20)) for _ in range(3)]
            if rng.random() < 0.3:
                sequences[0]["logprobs"][-1] = rng.choice([None, float("nan"), float("-inf")])
            fields = {"sequences": sequences} if rng.random() < 0.3 else sequences[0]
            records.append(record(rng.random(), task=f"t{task}", trajectory_id=f"r{len(records)}", **fields))
    return records


def listed(arrays):
    """Arrays or tensors as lists, by name."""
    return {name: array.tolist() for name, array in arrays.items()}
