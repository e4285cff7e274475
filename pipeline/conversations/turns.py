"""Token sequences, built turn by turn from what a model read and wrote."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.conversations.sequences import TokenSequence


@dataclass
class _OpenSequence:
    token_ids: list[int] = field(default_factory=list)
    loss_mask: list[float] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)


class SequenceBuilder:
    """Gathers one rollout's sequences. Each sampled token trains once, in the context that it was sampled in."""

    def __init__(self) -> None:
        # The one that was added to most recently is last.
        self._recent: list[_OpenSequence] = []
        self._in_order: list[_OpenSequence] = []
        self._has_logprobs = False

    def add_prompt(self, prompt_ids: Sequence[int]) -> None:
        """The whole context of the next reply. It extends a sequence that it begins with, or else starts a new one."""
        prompt = list(prompt_ids)
        for index in reversed(range(len(self._recent))):
            known = self._recent[index].token_ids
            if prompt[: len(known)] == known:
                self._recent.append(self._recent.pop(index))
                self.add_context(prompt[len(known) :])
                return
        self._start()
        self.add_context(prompt)

    def add_context(self, token_ids: Sequence[int]) -> None:
        """Tokens that the model only read, after those of the current sequence."""
        self._extend(token_ids, 0, [0.0] * len(token_ids))

    def add_reply(self, token_ids: Sequence[int], logprobs: Sequence[float | None] | None = None) -> None:
        """Tokens that the model sampled. Log-probabilities count as unknown unless there is one for each."""
        if logprobs and len(logprobs) == len(token_ids):
            self._has_logprobs = True
            self._extend(token_ids, 1, logprobs)
        else:
            self._extend(token_ids, 1, [None] * len(token_ids))

    def add_turn(
        self,
        prompt_ids: Sequence[int] | None,
        completion_ids: Sequence[int] | None,
        logprobs: Sequence[float | None] | None = None,
    ) -> None:
        """One call of the model. A call that was logged without its tokens adds nothing: later prompts hold them."""
        if prompt_ids and completion_ids is not None:
            self.add_prompt(prompt_ids)
            self.add_reply(completion_ids, logprobs)

    def sequences(self) -> list[TokenSequence]:
        """The sequences in which a token trains, in the order in which they began; if there are none, the first."""
        kept = [each for each in self._in_order if any(each.loss_mask)] or self._in_order[:1]
        return [
            TokenSequence(each.token_ids[:], each.loss_mask[:], each.logprobs[:] if self._has_logprobs else None)
            for each in kept
            if each.token_ids
        ]

    def _start(self) -> None:
        self._in_order.append(_OpenSequence())
        self._recent.append(self._in_order[-1])

    def _extend(self, token_ids: Sequence[int], mask: int, logprobs: Sequence[float | None]) -> None:
        if not self._recent:
            self._start()
        current = self._recent[-1]
        current.token_ids += token_ids
        current.loss_mask += [mask] * len(token_ids)
        current.logprobs += logprobs
