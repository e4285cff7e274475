"""A run's admitted records in TRL's conversational layouts. Each layout is one function of a group."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import IO, Any, NamedTuple

import polars as pl

from pipeline.errors import Refused
from pipeline.runs.manifest import RunFolder, damage_in
from pipeline.sources import parquet
from pipeline.sources.json.text import encode, parse
from pipeline.sources.request import dig
from pipeline.stages.groups import is_flat
from pipeline.trainers import loader

Message = dict[str, Any]
# A row to write, or why there is none.
Made = dict[str, Any] | str
_NO_REPLY = "no messages with a reply"
_ESCAPED_SURROGATE = re.compile(rb"(?<!\\)((?:\\\\)*)\\ud[89a-f][0-9a-f]{2}")


class Attempt(NamedTuple):
    messages: list[Message]
    finished: bool
    passed: bool
    training_reward: float
    shaped_reward: float
    # Whether its group's training rewards differ by more than rounding.
    contrasts: bool


def _prompt_length(*conversations: list[Message]) -> int | None:
    """The longest shared prefix that ends in a user or tool turn and that each goes on from with a reply."""
    found = None
    for length, turns in enumerate(zip(*conversations, strict=False)):
        replies = all(turn["role"] == "assistant" for turn in turns)
        if length and replies and conversations[0][length - 1]["role"] in ("user", "tool"):
            found = length
            if len(conversations) == 1:  # Alone, all of its replies are the completion.
                break
        if any(turn != turns[0] for turn in turns):
            break
    return found


def sft(group: list[Attempt]) -> Iterator[Made]:
    for attempt in group:
        yield {"messages": attempt.messages} if attempt.passed else "not a passing, finished attempt"


def kto(group: list[Attempt]) -> Iterator[Made]:
    for attempt in group:
        if (length := _prompt_length(attempt.messages)) is None:
            yield "no reply to a user or tool turn"
        else:
            yield {
                "prompt": attempt.messages[:length],
                "completion": attempt.messages[length:],
                "label": attempt.passed,
            }


def dpo(group: list[Attempt]) -> Iterator[Made]:
    """The best finished attempt against the worst, the second best against the second worst, and so on."""
    ranked = sorted(group, key=lambda attempt: (attempt.training_reward, attempt.shaped_reward))
    while len(ranked) > 1 and ranked[0].contrasts:
        best = next((n for n in reversed(range(len(ranked))) if ranked[n].finished), 0)
        if ranked[best].training_reward <= ranked[0].training_reward:
            break
        chosen, rejected = ranked.pop(best).messages, ranked.pop(0).messages
        if chosen == rejected:
            yield "a pair with the same messages"
        elif (length := _prompt_length(chosen, rejected)) is None:
            yield "a pair with no shared prompt"
        else:
            yield {"prompt": chosen[:length], "chosen": chosen[length:], "rejected": rejected[length:]}
    yield from ("no better or worse attempt to pair with" for _ in ranked)


LAYOUTS: dict[str, Callable[[list[Attempt]], Iterator[Made]]] = {"sft": sft, "dpo": dpo, "kto": kto}


def _messages(value: Any) -> list[Message] | str:
    """A conversation, or why there is none."""
    if isinstance(value, str):  # JSON text, from a CSV cell or a field of mixed types.
        try:
            value = parse(value.encode())
        except ValueError:
            return "messages that are text, but not JSON (save them with json.dumps)"
    if not isinstance(value, list) or not all(isinstance(turn, dict) and "role" in turn for turn in value):
        return _NO_REPLY
    # Tables fill a message's absent keys with nulls, which chat templates take for values.
    turns = [{"role": turn["role"], "content": ""} | {k: v for k, v in turn.items() if v is not None} for turn in value]
    return turns if any(turn["role"] == "assistant" for turn in turns) else _NO_REPLY


def _verdicts(run: RunFolder, min_reward: float) -> pl.DataFrame:
    """For each admitted record, in batch order, the rest of its `Attempt`."""
    reward, finished = pl.col("training_reward"), (pl.col("ending") == "done") & pl.col("reward").is_not_null()
    with damage_in([run], pl.exceptions.PolarsError):
        return (
            parquet.scan(run.files("decisions"))
            .drop_nulls("group_index")
            .sort("group_index", maintain_order=True)
            .select(
                finished.alias("finished"),
                (finished & (pl.col("eval_reward") >= min_reward)).alias("passed"),
                reward,
                "shaped_reward",
                ~is_flat(reward.min(), reward.max()).over("group_index").alias("contrasts"),
            )
            .collect()
        )


def export(run: RunFolder, layout: str, out: IO[bytes], min_reward: float = 1.0) -> tuple[int, Counter[str]]:
    """Write JSON Lines. Returns the number of rows, and how many records or pairs were skipped for each cause."""
    loader.require_payload(run)
    path = run.manifest["config"]["input"]["columns"].get("messages") or "messages"
    rows, skipped, any_has_field = 0, Counter[str](), False
    admitted = zip(loader.records(run), _verdicts(run, min_reward).iter_rows(), strict=True)
    for _, members in groupby(admitted, key=lambda member: member[0]["group_index"]):
        group = []
        for record, verdict in members:
            any_has_field |= (value := dig(record, path)) is not None
            if isinstance(messages := _messages(value), str):
                skipped[messages] += 1
            else:
                group.append(Attempt(messages, *verdict))
        for made in LAYOUTS[layout](group):
            if isinstance(made, str):
                skipped[made] += 1
                continue
            line = encode(made)
            # Tokenizers reject half a surrogate pair.
            out.writelines((_ESCAPED_SURROGATE.sub(rb"\1\\ufffd", line) if b"\\ud" in line else line, b"\n"))
            rows += 1
    if skipped and not any_has_field:
        raise Refused(f"No admitted record has {path}. If they lie elsewhere, run with input.columns.messages=<field>.")
    return rows, skipped
