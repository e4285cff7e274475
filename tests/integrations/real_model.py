"""A small real model, its tokenizer, and the chat templates that TRL ships."""

from pathlib import Path

import torch
import trl
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = {path.stem: path.read_text() for path in sorted(Path(trl.__file__).parent.glob("chat_templates/*.jinja"))}


def real_tokenizer(template=None):
    """With one of TRL's templates in place of its own, which knows no tools."""
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    if template:
        tokenizer.chat_template = TEMPLATES[template]
    return tokenizer


def real_model():
    """In full precision, so that only a wrong context can move a log-probability."""
    torch.set_num_threads(1)
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def logprobs_of(model, tensors):
    """The model's log-probability of every token but the first."""
    input_ids = tensors["input_ids"]
    logits = model(input_ids=input_ids, attention_mask=tensors["attention_mask"]).logits
    return logits[:, :-1].log_softmax(-1).gather(-1, input_ids[:, 1:, None]).squeeze(-1)
