"""What verl's workers load in the plug-in's tests: a scripted model server, tools, a reward and an agent loop.

A prompt lists what its four rollouts do, as in `right wrong cut_off crash`.
"""

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import ToolResponse
from verl.workers.rollout.replica import TokenOutput

from pipeline.integrations.verl import RecordsEnding
from tests.integrations.byte_tokenizer import END, OTHER_END, byte_tokenizer, tool_call

RESPONSE_LENGTH = 400
REPLIES = {
    "right": f"yes{END}",
    "wrong": f"no way{END}",
    "polite": f"yes sir{END}",
    "cut_off": "yes " * (RESPONSE_LENGTH // 4),
    "just_fits": "yes".ljust(RESPONSE_LENGTH - 1) + OTHER_END,
    "judge_crash": f"unreadable{END}",
    "no_grade": f"maybe{END}",
    "aborted": "",
}


class ScriptedServer:
    """Answers as verl's vLLM server does, which reports a cut-off reply as completed."""

    def __init__(self):
        self.tokenizer = byte_tokenizer()
        self.requests = {}

    async def generate(self, request_id, *, prompt_ids, sampling_params, **_):
        text = self.tokenizer.decode(prompt_ids)
        if "</tool_response>" in text:
            result = text.rpartition("<tool_response>\n")[2]
            action = "again" if result.startswith("again") else "cut_off" if result.startswith("ramble") else "right"
        else:
            actions = text.rpartition("<|im_start|>user\n")[2].partition(END)[0].split()
            self.requests[text] = self.requests.get(text, -1) + 1
            action = actions[self.requests[text] % 4]
        if action == "crash":
            raise ConnectionError("server unreachable")
        return TokenOutput(
            token_ids=self.tokenizer(REPLIES.get(action, tool_call("search", action)))["input_ids"],
            stop_reason="aborted" if action == "aborted" else "completed",
            extra_fields={"min_global_steps": 0, "max_global_steps": 0},
        )


class Search(BaseTool):
    async def execute(self, instance_id, parameters, **_):
        query = parameters["query"]
        errors = {"down": ConnectionError("sandbox is gone"), "typo": KeyError("no such page")}
        if query in errors:
            raise errors[query]
        return ToolResponse(text="x" * 500 if query == "long" else query), 0.0, {}


def compute_score(solution_str, **_):
    if "unreadable" in solution_str:
        raise ValueError("the judge can't read this")
    score = None if "maybe" in solution_str else float("yes" in solution_str)
    return {"score": score, "style": 0.7 if "sir" in solution_str else 0.1}


class SeveralRows(SingleTurnAgentLoop):
    """A user's own loop. A right answer takes three rows, as it would with sub-agents."""

    async def run(self, sampling_params, **row):
        output = await super().run(sampling_params, **row)
        rows = 3 if "yes" in self.tokenizer.decode(output.response_ids) else 1
        return [output.model_copy(deep=True) for _ in range(rows)]


class RecordedSeveralRows(RecordsEnding, SeveralRows):
    pass
