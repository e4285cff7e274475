"""Write rollouts.jsonl: synthetic rollouts of three made-up agent environments. No model produced them."""

import json
import random
from pathlib import Path

BUDGET = 2048
VOCABULARY = 4096
SYSTEM = {
    "coding": "You fix bugs in a Python repository. Run the tests before you submit.",
    "support": "You are an airline support agent. Follow the refund policy, and hand billing questions to billing.",
    "math": "Solve the problem. You may use the calculator. End with the answer alone.",
}
TOOLS = {"bash": "Run a shell command.", "get_booking": "Look up a booking.", "calculator": "Work out a sum."}
BUGS = ["parse_date", "merge_ranges", "slugify", "retry_delay", "split_csv", "round_price", "dedupe", "paginate"]
UNFINISHED = {
    "coding": ["TRUNCATION", "TRUNCATION", "MAX_STEPS", "MISSING_SUBMIT", "TIMEOUT", "TIMEOUT", "SANDBOX_CRASH",
               "SANDBOX_TIMEOUT", "ERROR", "STALE", "GOLDEN_PATCH"],
    "support": ["transfer_limit_exceeded", "max_steps_exceeded", "agent_cycle_detected", "route_forbidden",
                "ambiguous_handoff", "delegation_limit_exceeded", "max_agent_hops_exceeded", "execution_canceled"],
    "math": ["TRUNCATION", "TRUNCATION", "LIMIT_REACHED", "TIMEOUT", "CANCELLED"],
}  # fmt: skip
ERRORS = {
    "SANDBOX_CRASH": "container exited with code 137",
    "SANDBOX_TIMEOUT": "sandbox did not start within 60 s",
    "ERROR": "ConnectionResetError: inference server closed the connection",
    "route_forbidden": "triage may not transfer to refunds",
    "ambiguous_handoff": "both billing and refunds match the request",
}


def script(environment, number, passed):
    """The task, a tool call, its result and the final reply."""
    if environment == "coding":
        name = BUGS[number]
        ending = "handle the empty case; the tests pass now" if passed else "catch the exception and return None"
        return (f"test_{name} fails on empty input. Fix {name}() in utils.py.",
                ("bash", {"command": f"pytest -q -k {name}"}),
                f"FAILED tests/test_utils.py::test_{name} - IndexError: list index out of range",
                f"I changed {name}() to {ending}.")  # fmt: skip
    if environment == "support":
        booking, fare = f"QX{4100 + 37 * number}", 120 + 35 * number
        reply = f"The fare is refundable, so ${fare} is on its way back." if passed else "Sorry, I can't refund that."
        return (f"My flight was cancelled. Can I get my money back for booking {booking}?",
                ("get_booking", {"booking": booking}),
                json.dumps({"booking": booking, "fare": fare, "refundable": True}), reply)  # fmt: skip
    crates, each, sold = 12 + number, 24 + 3 * number, 50 + 7 * number
    return (f"A shop has {crates} crates of {each} apples and sells {sold}. How many are left?",
            ("calculator", {"expression": f"{crates} * {each}"}), str(crates * each),
            str(crates * each - sold if passed else crates * each + sold))  # fmt: skip


def definition(tool, arguments):
    """The tool as the model was offered it."""
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in arguments}}
    return {"type": "function", "function": {"name": tool, "description": TOOLS[tool], "parameters": schema}}


def token_lists(rng, messages):
    """One made-up token a word: enough to try the loader, at a fraction of real lengths."""
    words = [(word, message["role"] == "assistant") for message in messages for word in message["content"].split()]
    return {
        "token_ids": [sum(word.encode()) * 31 % VOCABULARY for word, _ in words],
        "loss_mask": [int(is_reply) for _, is_reply in words],
        "logprobs": [round(-rng.expovariate(2), 2) if is_reply else 0.0 for _, is_reply in words],
    }


def compacted(tokens, messages):
    """The tokens as two sequences, as if the first exchange had been dropped from the context of the last reply."""
    first_exchange = sum(len(message["content"].split()) for message in messages[:2])
    before = {name: values[:first_exchange] for name, values in tokens.items()}
    after = {name: values[first_exchange:] for name, values in tokens.items()}
    return {"sequences": [before, after]}


def rollout(rng, environment, number, step, attempt):
    """One record."""
    skill = [0.0, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 1.0][number]
    passed = rng.random() < skill + (0.05 * (step - 3) if 0 < skill < 1 else 0)
    finished = rng.random() > 0.22
    reason = (
        ("completed" if environment == "support" else "ENV_DONE") if finished else rng.choice(UNFINISHED[environment])
    )
    graded = rng.random() > (0.03 if finished else 0.5)
    task, (tool, arguments), result, reply = script(environment, number, passed)
    call = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "system", "content": SYSTEM[environment]},
        {"role": "user", "content": task},
        {"role": "assistant", "content": "Let me check.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": result},
        {"role": "assistant", "content": reply if finished else reply[: len(reply) // 2]},
    ]
    record = {
        "trajectory_id": f"{environment}-{number}-s{step}-{attempt}",
        "synthetic": True,
        "run_id": "sample",
        "environment": environment,
        "step": step,
        "task_id": f"{environment}-{number}",
        "model": "synthetic-agent",
        "policy_step": step - rng.choice([0, 0, 0, 1, 1, 3]),
        "status": "finalizing" if rng.random() < 0.01 else "completed",
        "termination_reason": reason,
        "reward": float(passed) if graded else None,
        "reward_components": {"correct": float(passed), "format": float(rng.random() < 0.9)} if graded else None,
        "error": ERRORS.get(reason),
        "token_budget": BUDGET,
        "input_tokens": rng.randint(300, 900),
        "output_tokens": BUDGET if reason == "TRUNCATION" else min(int(rng.lognormvariate(6.3, 0.6)), BUDGET - 1),
        "messages": messages,
        "tools": [definition(tool, arguments)],
    }
    tokens = token_lists(rng, messages[1:])
    is_compacted = environment == "coding" and attempt == 7
    return record | (compacted(tokens, messages[1:]) if is_compacted else tokens)


def main():
    """Write six steps of rollouts, shuffled within each step."""
    rng = random.Random(7)
    records = []
    for step in range(3, 9):
        tasks = [(environment, number) for environment in SYSTEM for number in range(8) if number % 3 == step % 3]
        wave = [rollout(rng, *task, step, attempt) for task in tasks for attempt in range(8)]
        rng.shuffle(wave)
        records += wave
    # A capture that was delivered twice.
    records.insert(100, records[90])
    Path(__file__).with_name("rollouts.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


if __name__ == "__main__":
    main()
