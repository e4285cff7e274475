"""Tool-using exports, loaded by `datasets`, render under TRL's chat templates as their sources do."""

import json
import math
from pathlib import Path

import datasets
import pytest
import torch
import trl
from trl.chat_template_utils import supports_tool_calling

from tests.integrations.real_model import TEMPLATES, real_tokenizer
from tests.integrations.tiny import ON_CPU, model_for, weights
from tests.support import record
from tests.trainers.support import TOOLS, calling, chat

pytestmark = pytest.mark.usefixtures("datasets_cache")

# In a table, each tool's arguments and schema would gain the other's keys, and 1 would become 1.0.
CALLS = {"add": {"a": 1, "b": 2}, "read": {"path": 'a "b".txt', "a": 0.5, "lines": [1, 2]}}
SCHEMAS = {"add": {"a": "integer", "b": "integer"}, "read": {"path": "string", "a": "number"}}


def definition(name):
    properties = {key: {"type": kind, "description": key} for key, kind in SCHEMAS[name].items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": parameters}}


def call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def write_json(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value))


def harbor_job():
    """Write a job of two trials into `in`. Returns each one's messages and tools, as its model saw them."""
    sources = []
    for number, (name, arguments) in enumerate(CALLS.items()):
        trial = {"id": f"00000000-0000-4000-8000-{number:012}", "task_name": name, "trial_name": f"{name}__1"}
        trial |= {"agent_info": {"name": "demo"}, "config": {}, "verifier_result": {"rewards": {"reward": 1}}}
        write_json(f"in/{name}__1/result.json", trial)
        acting = {
            "source": "agent",
            "message": "",
            "reasoning_content": "A tool can do it.",
            "tool_calls": [{"tool_call_id": "call00001", "function_name": name, "arguments": arguments}],
            "observation": {"results": [{"source_call_id": "call00001", "content": "3"}]},
            "metrics": {"cost_usd": 0.01},
        }
        steps = [{"source": "user", "message": f"Use {name}."}, acting, {"source": "agent", "message": "It is 3."}]
        agent = {"name": "demo", "tool_definitions": [definition(name)]}
        write_json(
            f"in/{name}__1/agent/trajectory.json", {"schema_version": "ATIF-v1.6", "agent": agent, "steps": steps}
        )
        messages = [
            {"role": "user", "content": f"Use {name}."},
            {"role": "assistant", "content": "", "reasoning_content": "A tool can do it."}
            | {"tool_calls": [call("call00001", name, arguments)]},
            {"role": "tool", "content": "3", "tool_call_id": "call00001"},
            {"role": "assistant", "content": "It is 3."},
        ]
        sources.append((messages, [definition(name)]))
    return sources


def tau2_results():
    """Results in tau2's layout, with its logging fields."""
    simulations = []
    for name, arguments in CALLS.items():
        tool_call = {"id": "call00001", "name": name, "arguments": arguments, "requestor": "assistant"}
        messages = [
            {"role": "user", "content": f"Use {name}.", "tool_calls": None, "cost": 0.1},
            {"role": "assistant", "content": None, "tool_calls": [tool_call], "turn_idx": 1},
            {"role": "tool", "id": "call00001", "content": "3", "requestor": "assistant", "error": False},
            {"role": "assistant", "content": "It is 3.", "tool_calls": None},
        ]
        ending = {"termination_reason": "user_stop", "reward_info": {"reward": 1.0}}
        simulations.append({"id": name, "task_id": name, "messages": messages} | ending)
    info = {"agent_info": {"llm": "m"}, "environment_info": {"domain_name": "d", "policy": "Be kind."}}
    return {"info": info, "tasks": [], "simulations": simulations}


def tau2_sources(results):
    """Write the results into `in`. Returns each simulation as the agent saw it: without the user's own tool calls."""
    write_json("in/results.json", results)
    sources = []
    for simulation in results["simulations"]:
        messages = [{"role": "system", "content": results["info"]["environment_info"]["policy"]}]
        for turn in simulation["messages"]:
            if turn.get("requestor") == "user" or (turn["role"] == "user" and turn.get("tool_calls")):
                continue
            messages.append({"role": turn["role"], "content": turn["content"] or ""})
            if turn["role"] == "tool":
                messages[-1]["tool_call_id"] = turn["id"]
            elif turn.get("tool_calls"):
                messages[-1]["tool_calls"] = [call(c["id"], c["name"], c["arguments"]) for c in turn["tool_calls"]]
        sources.append((messages, None))
    return sources


def exported_dataset(cli, *options):
    assert cli("run", "input.path=in", "output.dir=out").code == 0
    assert cli("export", "out", "--to", "sft", *options).code == 0
    return datasets.load_dataset("json", data_files="sft.jsonl", split="train")


@pytest.fixture(scope="module")
def tool_templates():
    tokenizer, found = real_tokenizer(), {}
    for name, template in TEMPLATES.items():
        tokenizer.chat_template = template
        if supports_tool_calling(tokenizer):
            found[name] = template
    assert len(found) >= 80
    return found


def assert_renders_as_its_source(dataset, sources, templates):
    """Returns the share of renderings that the templates allowed. Some allow no greeting, or only one call a turn."""
    tokenizer = real_tokenizer()

    def rendered(messages, tools, template):
        try:
            return tokenizer.apply_chat_template(messages, tools=tools, chat_template=template, tokenize=False)
        except Exception as error:
            return ("raised", repr(error))

    rows = [(row["messages"], json.loads(row.get("tools") or "null")) for row in dataset]
    # Equality overlooks the order of keys and the types of numbers, which a rendering shows.
    pairs = [(row, sources[sources.index(row)]) for row in rows]
    allowed = []
    for name, template in templates.items():
        for row, source in pairs:
            text = rendered(*row, template)
            assert text == rendered(*source, template), name
            allowed.append(isinstance(text, str))
    return sum(allowed) / len(allowed)


@pytest.mark.parametrize("tool", ["harbor", "tau2"])
def test_every_template_that_handles_tools(cli, tool_templates, tool):
    sources = harbor_job() if tool == "harbor" else tau2_sources(tau2_results())
    dataset = exported_dataset(cli)
    assert len(dataset) == 2
    assert assert_renders_as_its_source(dataset, sources, tool_templates) > 0.9


@pytest.mark.parametrize("name", ["qwen2.5-7b_airline", "ft-gpt-4.1", "gpt-4.1-2025-04-14_telecom_no-user"])
def test_public_tau2_files(cli, real, tool_templates, name):
    [path] = real.glob(f"tau2/{name}*.json")
    sources = tau2_sources(json.loads(path.read_text()))
    dataset = exported_dataset(cli, "--min-reward=0")
    assert any("tool_calls" in message for row in dataset for message in row["messages"])
    assert assert_renders_as_its_source(dataset, sources, tool_templates) > 0.6


def test_sft_trains_on_an_export_with_a_real_tokenizer_and_a_tool_template(cli):
    sources = harbor_job()
    tokenizer = real_tokenizer("qwen2_5_training")
    model = model_for(tokenizer)
    before = weights(model)
    config = trl.SFTConfig("trained", max_steps=3, assistant_only_loss=True, learning_rate=1e-2, **ON_CPU)
    trainer = trl.SFTTrainer(model, config, train_dataset=exported_dataset(cli), processing_class=tokenizer)
    assert math.isfinite(trainer.train().training_loss)
    assert not torch.equal(weights(model), before)
    expected = [tokenizer.apply_chat_template(messages, tools=tools, tokenize=False) for messages, tools in sources]
    assert sorted(map(tokenizer.decode, trainer.train_dataset["input_ids"])) == sorted(expected)


def test_a_large_export_loads_though_its_first_tool_call_comes_late(cli, run_of):
    plain = [record(task=n, messages=chat(f"u a{n}{'x' * 100_000}")) for n in range(120)]
    messages = [*chat("u"), calling({"a": 1})]
    cli("export", run_of([*plain, record(task="last", messages=messages, tools=TOOLS)]), "--to", "sft")
    dataset = datasets.load_dataset("json", data_files="sft.jsonl", split="train")
    [row] = (row for row in dataset if row["task_id"] == "last")
    assert (len(dataset), row["messages"], json.loads(row["tools"])) == (121, messages, TOOLS)
