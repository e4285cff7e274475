"""The public names: fields, columns, termination reasons and endings."""

import re
from functools import lru_cache
from typing import Any, Literal, get_args

# One rollout as its author wrote it: any fields, with any values.
Record = dict[str, Any]

Ending = Literal["done", "truncation", "timeout", "error", "discarded"]
ENDINGS: tuple[Ending, ...] = get_args(Ending)

Status = Literal["ready", "failure_limit_exceeded", "empty"]
EXIT_CODES: dict[Status, int] = {"ready": 0, "failure_limit_exceeded": 3, "empty": 4}

# The standard fields that have one value a record. Each is a column of `decisions`.
SCALAR_FIELDS = (
    "trajectory_id", "termination_reason", "reward", "status", "run_id", "environment", "step", "task_id",
    "group_id", "model", "policy_step", "token_budget", "output_tokens", "input_tokens", "error",
)  # fmt: skip
# The whole numbers among them.
COUNT_FIELDS = ("step", "policy_step", "token_budget", "output_tokens", "input_tokens")
# The ids and words among them.
TEXT_FIELDS = frozenset(SCALAR_FIELDS) - {"reward", *COUNT_FIELDS}
# Two records that agree in all of these are copies of one trajectory.
IDENTITY = ("trajectory_id", "run_id", "environment", "step", "task_id", "group_id", "policy_step", "token_budget")
TOKEN_FIELDS = (
    "token_ids", "loss_mask", "logprobs", "prompt_ids", "completion_ids", "completion_mask", "sequences",
)  # fmt: skip
# Every field that Admit reads, and that `input.columns` can map.
FIELDS = (*SCALAR_FIELDS, "reward_components", "messages", "tools", *TOKEN_FIELDS)
BUILT_IN_MEASURES = ("turns", "tool_calls", "sequence_tokens", "repetition")

# What an admitted record gains.
ADDED_COLUMNS = ("training_reward", "shaped_reward", "advantage", "group_index", "batch_id")
DECISION_COLUMNS = (
    "source", "row", *SCALAR_FIELDS, "ending", "decision", "detail", "counts_as_failure", "included",
    "training_reward", "shaped_reward", "advantage", "eval_outcome", "eval_reward",
    "group_key", "group_index", "batch_id",
)  # fmt: skip
# What the decisions in a run folder have besides: where a record lies in a plain JSON Lines file.
BYTE_COLUMNS = ("byte_offset", "byte_length")

# Working columns start with a character that no setting may use, so no kept field can collide with one.
# The ending that an importer's table gives a record.
SOURCE_ENDING = "@source_ending"
# True where a tool gives its trial an id that is unique in the world, so that the id alone identifies copies.
GLOBAL_ID = "@global_id"
# The value of `input.order_by`.
ORDER = "@order"
# Comes before the name of a reward component.
COMPONENT = "@component:"
# What is wrong with a record's token lists, or null; and whether it has any. Both are absent if no record has.
TOKEN_FAULT = "@token_fault"
HAS_TOKENS = "@has_tokens"
# Whether a record has a conversation. It is read only under `input.on_conflict=latest`.
HAS_MESSAGES = "@has_messages"

# In `decisions`, these come before the name of each penalty, and of each reward component that a setting uses.
PENALTY_COLUMN = "penalty_"
COMPONENT_COLUMN = "component_"

# The termination reasons that Admit knows without being told.
REASONS: dict[Ending, tuple[str, ...]] = {
    "done": ("ENV_DONE", "completed"),
    "truncation": (
        "TRUNCATION", "LIMIT_REACHED", "MAX_STEPS", "MISSING_SUBMIT", "trajectory_cancelled", "max_steps_exceeded",
        "transfer_limit_exceeded", "delegation_limit_exceeded", "max_agent_hops_exceeded", "agent_cycle_detected",
    ),
    "timeout": ("TIMEOUT",),
    "error": (
        "ERROR", "delegation_failed", "route_forbidden", "target_not_found", "content_filter_blocked",
        "remote_dispatch_failed", "ambiguous_handoff", "orchestration_failed",
    ),
    "discarded": ("STALE", "CANCELLED", "GOLDEN_PATCH", "execution_canceled"),
}  # fmt: skip

# The values of `status` that make a record `pending`.
NOT_READY = frozenset({"FINALIZING", "PENDING", "QUEUED", "RUNNING", "IN_PROGRESS", "CANCELLING"})


@lru_cache(maxsize=4096)
def code_of(word: str) -> str:
    """The one spelling of a reason or status: case, surrounding spaces and the kind of separator don't matter."""
    return re.sub(r"[\s-]", "_", word.strip()).upper()


_ENDING_BY_CODE = {code_of(reason): ending for ending, reasons in REASONS.items() for reason in reasons}


def ending_of(reason: str) -> Ending | None:
    """The ending of a reason in the built-in vocabularies, or None if it is in neither."""
    code = code_of(reason)
    return "error" if code.startswith("SANDBOX_") else _ENDING_BY_CODE.get(code)


def is_platform_ending(reason: str) -> bool:
    """Whether the platform, not the harness, ended the rollout. A later completion doesn't undo that."""
    code = code_of(reason)
    return code in {"LIMIT_REACHED", "MAX_STEPS", "STALE", "CANCELLED"} or code.startswith("SANDBOX_")


def kept_name(field: str) -> str:
    """The column of `decisions` that holds an input field."""
    is_taken = field in DECISION_COLUMNS or field in BYTE_COLUMNS
    return f"input_{field}" if is_taken and field not in SCALAR_FIELDS else field


def prefix_added_names(names: list[str]) -> list[str]:
    """Input field names, with `input_` put before those that an added column would overwrite."""
    renamed = []
    for name in names:
        if name in ADDED_COLUMNS:
            while name in names:
                name = f"input_{name}"
        renamed.append(name)
    return renamed
