"""What the importers' tests share. Beside each fixture folder is the script that wrote it."""

import json
from pathlib import Path
from typing import NamedTuple

import polars as pl

FIXTURES = Path(__file__).with_name("fixtures")
# Stands for a key in every fixture's configuration.
CONFIGURED = "configured-value"


class Imported(NamedTuple):
    decisions: pl.DataFrame
    admitted: list[dict]
    manifest: dict

    def by(self, key, *columns):
        return {row[0]: row[1:] if columns[1:] else row[1] for row in self.decisions.select(key, *columns).rows()}

    def column(self, name):
        return self.decisions[name].to_list()

    def record(self, **wanted):
        return next(each for each in self.admitted if wanted.items() <= each.items())


def read_json(path):
    return json.loads(Path(path).read_bytes())


def write_json(path, value, indent=2):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=indent))
    return path


def call(name, arguments, id="call-1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def simulation(id, reason="user_stop", reward=1.0, task="0"):
    """One tau2-bench simulation, in which the user calls a tool too."""
    usage = {"prompt_tokens": 10, "completion_tokens": 4}
    look_up = {"id": "call-1", "name": "look_up", "arguments": {"line": 7}, "requestor": "assistant"}
    restart = {"id": "call-2", "name": "restart", "arguments": {}, "requestor": "user"}
    return {
        "id": id,
        "task_id": task,
        "start_time": "2026-01-01T00:00:00",
        "termination_reason": reason,
        "reward_info": {"reward": reward, "reward_breakdown": {"DB": reward}},
        "messages": [
            {"role": "user", "content": "No signal.", "usage": usage},
            {"role": "assistant", "content": None, "tool_calls": [look_up], "usage": usage},
            {"role": "tool", "id": "call-1", "content": "active", "requestor": "assistant"},
            {"role": "assistant", "content": "Restart it.", "usage": usage},
            {"role": "user", "content": None, "tool_calls": [restart], "usage": usage},
            {"role": "tool", "id": "call-2", "content": "restarted", "requestor": "user"},
        ],
        "trial": 0,
    }


def tau2_results(simulations):
    agent = {"llm": "small", "llm_args": {"api_key": CONFIGURED}}
    info = {"agent_info": agent, "environment_info": {"domain_name": "telecom", "policy": "Be kind."}}
    return {"info": info, "tasks": [], "simulations": simulations}


def platform_object(id, **fields):
    """A `TrajectoryMetadata` of the Trajectory platform."""
    usual = {"organization_id": "org", "source": "sdk", "created_at": "2026-01-01T00:00:00Z", "model_id": "small"}
    finished = {"status": "completed", "termination_reason": "ENV_DONE", "reward": 1.0, "task_id": "sum"}
    return {"trajectory_id": id, **usual, **finished, **fields}


def platform_steps():
    tool_calls = json.dumps([{"id": "call-1", "name": "add", "arguments": {"x": 2}}])
    messages = [
        {"role": "user", "content": "Add two and two."},
        {"role": "assistant", "tool_calls": tool_calls, "prompt_tokens": 10, "completion_tokens": 3},
        {"role": "tool", "tool_response": json.dumps({"id": "call-1", "name": "add", "response": 4})},
        {"role": "assistant", "content": "4", "prompt_tokens": 20, "completion_tokens": 1},
    ]
    messages = [message | {"message_id": number} for number, message in enumerate(messages)]
    return [{"step_index": 0, "messages": messages[:2]}, {"step_index": 1, "messages": messages[2:]}]
