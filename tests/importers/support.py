"""What the importers' tests share. Beside each fixture folder is the script that wrote it."""

import json
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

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


def harbor_trial(number, reward=1, exception=None, job="job", **fields):
    """Write one Harbor result, and give its folder."""
    name = f"sort__{number}"
    trial = {
        "schema_version": 1,
        "id": str(UUID(int=number)),
        "task_name": "sort",
        "trial_name": name,
        "config": {"job_id": "first"},
        "agent_info": {"name": "coder"},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": exception and {"exception_type": exception, "exception_message": "stopped"},
    }
    return write_json(f"{job}/{name}/result.json", trial | fields).parent


def mini_trajectory(task, status="Submitted", patch="diff", folder="job", reply="ls"):
    """Write one trajectory as mini-swe-agent 1 does."""
    turns = [{"role": "user", "content": f"Mend {task}."}]
    for prompt_tokens, observation in ((100, "a.py"), (125, patch)):
        response = {"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 5}}
        response["choices"] = [{"message": {"reasoning": "Look first."}}]
        turns.append({"role": "assistant", "content": reply, "extra": {"response": response}})
        turns.append({"role": "user", "content": observation})
    config = {"model": {"model_name": "small", "model_kwargs": {"api_key": CONFIGURED}}}
    info = {"exit_status": status, "submission": patch, "config": config}
    trajectory = {"info": info, "messages": turns, "trajectory_format": "mini-swe-agent-1", "instance_id": task}
    return write_json(f"{folder}/{task}/{task}.traj.json", trajectory)


def swe_trajectory(task, status="submitted", history=(), folder="job"):
    """Write one trajectory as SWE-agent does."""
    info = {"exit_status": status, "submission": "diff", "model_stats": {"tokens_sent": 900, "api_calls": 3}}
    config = json.dumps({"agent": {"model": {"name": "small", "api_key": CONFIGURED}}})
    trajectory = {"environment": "main", "trajectory": [], "history": list(history), "info": info}
    return write_json(f"{folder}/{task}/{task}.traj", trajectory | {"replay_config": config})


def swe_report(task, resolved, folder="job/logs", **fields):
    return write_json(f"{folder}/{task}/report.json", {task: {"patch_exists": True, "resolved": resolved, **fields}})


def gym_rollout(task, attempt=0, reward=1.0, prompt="Add 2 and 2.", response=(), **fields):
    """One NeMo Gym rollout, with a tool call."""
    tool = {"type": "function", "name": "add", "description": "Adds.", "parameters": {"type": "object"}}
    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Use the tool."}]},
        {"type": "function_call", "call_id": "call-1", "name": "add", "arguments": '{"x": 2}'},
        {"type": "function_call_output", "call_id": "call-1", "output": "4"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "4"}]},
    ]
    usage = {"input_tokens": 50, "output_tokens": 9}
    return {
        "responses_create_params": {"input": [{"role": "user", "content": prompt}], "tools": [tool]},
        "response": {"model": "small", "output": output, "usage": usage} | dict(response),
        "reward": reward,
        "_ng_task_index": task,
        "_ng_rollout_index": attempt,
        "agent_ref": {"name": "sums"},
        **fields,
    }
