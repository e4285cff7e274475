"""Train a tiny language model on one CPU thread through `Recorder`, `Gate` and `batch.to_torch()`.

The task is to write three digits backwards within a token budget. The model first imitates a sloppy teacher, who
pauses at random and slips less often after a pause. So pausing pays, until the budget cuts the reply off.
"""

import argparse
import copy
import random
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from pipeline import Batch, Gate, Policy, Recorder, admit

PAUSE, EQUALS, END = 10, 11, 12  # Tokens 0 to 9 are the digits.
BUDGET = 8
GROUP_SIZE, GROUPS_A_BATCH = 8, 16


class TinyModel(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Embedding(END + 1, width)
        self.recur = nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(width, END + 1)

    def forward(self, token_ids: torch.Tensor, state: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        hidden, state = self.recur(self.embed(token_ids), state)
        return self.head(hidden).log_softmax(-1), state

    def logprobs(self, token_ids: torch.Tensor) -> torch.Tensor:
        """Of every token but the first."""
        return self(token_ids[:, :-1])[0].gather(2, token_ids[:, 1:, None])[..., 0]


def new_prompt() -> list[int]:
    return [*random.choices(range(10), k=3), EQUALS]


def answer_to(prompt: list[int]) -> list[int]:
    return prompt[-2::-1]


def grade(prompt: list[int], reply: list[int]) -> bool:
    return [token for token in reply if token != PAUSE] == [*answer_to(prompt), END]


def demonstration() -> torch.Tensor:
    tokens = new_prompt()
    for digit in answer_to(tokens):
        while random.random() < 0.5:
            tokens.append(PAUSE)
        slips = random.random() < (0.1 if tokens[-1] == PAUSE else 0.6)
        tokens.append(random.randrange(10) if slips else digit)
    return torch.tensor([*tokens, END])


def imitate(steps: int) -> TinyModel:
    model = TinyModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(steps):
        tokens = pad_sequence([demonstration() for _ in range(64)], batch_first=True, padding_value=END)
        optimizer.zero_grad()
        (-model.logprobs(tokens)[:, 3:].mean()).backward()
        optimizer.step()
    return model


@torch.no_grad()
def sample(model: TinyModel, prompts: list[list[int]]) -> Iterator[tuple[list[int], list[float]]]:
    """Each prompt's reply and its log-probabilities, up to END or the budget."""
    last, state, tokens, logprobs = torch.tensor(prompts), None, [], []
    for _ in range(BUDGET):
        scores, state = model(last, state)
        last = torch.multinomial(scores[:, -1].exp(), 1)
        tokens.append(last)
        logprobs.append(scores[:, -1].gather(1, last))
    for reply, scored in zip(torch.cat(tokens, 1).tolist(), torch.cat(logprobs, 1).tolist(), strict=True):
        length = reply.index(END) + 1 if END in reply else BUDGET
        yield reply[:length], scored[:length]


def roll_out(model: TinyModel, groups: int, **fields: int) -> list[dict]:
    records: list[dict] = []
    recorder = Recorder(records.append, max_output_tokens=BUDGET)
    prompts = [prompt for _ in range(groups) for prompt in [new_prompt()] * GROUP_SIZE]
    for number, (prompt, (reply, logprobs)) in enumerate(zip(prompts, sample(model, prompts), strict=True)):
        with recorder.rollout(group_id=number // GROUP_SIZE, **fields) as rollout:
            rollout.observe(token_ids=prompt)
            rollout.reply(token_ids=reply, logprobs=logprobs, finish_reason="stop" if END in reply else "length")
            rollout.complete(grade(prompt, reply))
    return records


def policy_gradient_loss(model: TinyModel, batch: Batch) -> torch.Tensor:
    tensors = batch.to_torch(pad_token_id=END)
    # A group may have waited for its batch to fill, so an older policy may have sampled it.
    ratio = (model.logprobs(tensors["input_ids"]) - tensors["logprobs"][:, 1:]).exp()
    advantages = tensors["advantages"][:, None]
    gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    # The weights are 0 on the prompt and the padding, and sum to 1 over the batch.
    return -(gain * tensors["loss_weights"][:, 1:]).sum()


def train(model: TinyModel, train_on_truncation: bool, rounds: int) -> int:
    """Sample `rounds` times, and take a step on each batch that the gate completes. Returns the number of steps."""
    policy = Policy(
        train_on_truncation=train_on_truncation,
        groups={"size": GROUP_SIZE},
        batch={"size": GROUPS_A_BATCH},
        staleness={"max_lag": 2},
    )
    gate, optimizer, steps = Gate(policy), torch.optim.Adam(model.parameters(), lr=1e-3), 0
    for round_number in range(rounds):
        gate.set_step(steps)
        for batch in gate.submit(roll_out(model, GROUPS_A_BATCH, step=round_number, policy_step=steps)):
            optimizer.zero_grad()
            policy_gradient_loss(model, batch).backward()
            optimizer.step()
            steps += 1
    return steps


def evaluate(model: TinyModel) -> str:
    """On fresh rollouts. `eval_reward` scores a cut-off reply as 0, whatever the training flags were."""
    decisions = admit(roll_out(model, 500))
    finished = decisions.filter(ending="done")
    figures = (decisions["eval_reward"].mean(), (decisions["ending"] == "truncation").mean(), finished["reward"].mean())
    return " | ".join("-" if figure is None else f"{figure:.3f}" for figure in figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--imitation-steps", type=int, default=600)
    parser.add_argument("--rounds", type=int, default=200, help=f"of {GROUPS_A_BATCH * GROUP_SIZE} rollouts each")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| Seed | `train_on_truncation` | Steps | Reward | Truncation rate | Reward when finished |")
    print("|---" * 6 + "|")
    for seed in options.seeds:
        random.seed(seed)
        torch.manual_seed(seed)
        start = imitate(options.imitation_steps)
        print(f"| {seed} | before training | 0 | {evaluate(start)} |", flush=True)
        for flag in (False, True):
            model = copy.deepcopy(start)
            steps = train(model, flag, options.rounds)
            print(f"| {seed} | {str(flag).lower()} | {steps} | {evaluate(model)} |", flush=True)


if __name__ == "__main__":
    main()
