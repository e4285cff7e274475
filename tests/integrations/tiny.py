"""A language model and a tokenizer small enough to make on the spot, so that nothing is downloaded."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

_CHAT_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }} {{ turn.content }} "
    "{% for call in turn.tool_calls or [] %}{{ call.function.name }} {% endfor %}<end> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
ON_CPU = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}


def tokenizer_for(words):
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys(["<pad>", "<end>", "<other>", *words]))}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<other>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<other>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=_CHAT_TEMPLATE, **special)


def model_for(tokenizer):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    special = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes, **special))


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().clone()
