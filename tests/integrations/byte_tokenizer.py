"""A tokenizer of single bytes with Qwen's real chat template, whose tool calls both TRL and verl can parse."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from trl.chat_template_utils import qwen2_5_chat_template

END, OTHER_END, PAD = "<|im_end|>", "<|endoftext|>", "<|pad|>"


def byte_tokenizer():
    vocabulary = {byte: number for number, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", END, OTHER_END, PAD])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=qwen2_5_chat_template, eos_token=END, pad_token=PAD
    )


def tool_call(name, argument):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {{"query": "{argument}"}}}}\n</tool_call>{END}'
