"""What reaches a real model is what it did: recorded tokens stay on policy, and rendered ones train only its words."""

import pytest
import torch

from pipeline import Gate, Policy, Recorder, Refused, open_run
from tests.integrations.real_model import TEMPLATES, logprobs_of, real_model, real_tokenizer
from tests.support import record
from tests.trainers.support import TOOLS, calling, chat


def sample(model, prompt_ids):
    """A few tokens and their log-probabilities, sampled as a server does: a token at a time, with a cache."""
    options = {"do_sample": True, "top_k": 0, "max_new_tokens": 5, "output_logits": True}
    prompt = torch.tensor([prompt_ids])
    made = model.generate(prompt, attention_mask=torch.ones_like(prompt), return_dict_in_generate=True, **options)
    token_ids = made.sequences[0, len(prompt_ids) :].tolist()
    return token_ids, [
        logits[0].log_softmax(-1)[token].item() for logits, token in zip(made.logits, token_ids, strict=True)
    ]


def test_on_policy_rollouts_with_compaction_and_a_sub_agent_have_ratios_of_1(cli):
    model, tokenizer = real_model(), real_tokenizer()
    torch.manual_seed(0)
    sampled = []

    def take_turn(rollout, earlier_ids, text):
        rollout.observe(text)
        turn = f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
        prompt_ids = earlier_ids + tokenizer.encode(turn, add_special_tokens=False)
        token_ids, logprobs = sample(model, prompt_ids)
        rollout.reply(tokenizer.decode(token_ids), prompt_ids=prompt_ids, token_ids=token_ids, logprobs=logprobs)
        sampled.extend(token_ids)
        return prompt_ids + token_ids

    recorder = Recorder("rollouts")
    for reward in (0, 1):
        with recorder.rollout(task_id="trip", agent="lead") as rollout:
            history = take_turn(rollout, [], "Plan a trip.")
            with rollout.delegate("search"):
                take_turn(rollout, [], "Name a city.")
            take_turn(rollout, history, "The helper is back. Go on.")
            take_turn(rollout, [], "In short, you are planning a trip. Finish.")
            rollout.complete(reward)

    assert cli("run", "input.path=rollouts", "output.dir=out").code == 0
    [batch] = open_run("out").batches()
    tensors = batch.to_torch()
    assert tensors["record_index"].tolist() == [0, 0, 0, 1, 1, 1]
    trains = tensors["loss_mask"][:, 1:] > 0
    assert sorted(tensors["input_ids"][:, 1:][trains].tolist()) == sorted(sampled)
    with torch.no_grad():
        ratios = (logprobs_of(model, tensors) - tensors["logprobs"][:, 1:]).exp()[trains]
    assert (ratios - 1).abs().max() < 1e-3


def conversation(answer):
    """Every word that the model wrote begins with `own`, and every word that it only read with `read`."""
    return [
        {"role": "system", "content": "readsystem"},
        {"role": "user", "content": "readtask"},
        calling({"a": "ownargument"}, "call00001") | {"reasoning_content": "ownthought"},
        {"role": "tool", "tool_call_id": "call00001", "name": "add", "content": "readresult"},
        {"role": "assistant", "content": "ownreply"},
        {"role": "user", "content": "readquestion"},
        {"role": "assistant", "content": answer},
    ]


def trained_texts(tensors, tokenizer):
    rows = zip(tensors["input_ids"], tensors["loss_mask"], strict=True)
    return [tokenizer.decode(input_ids[mask > 0]) for input_ids, mask in rows]


def batch_of(*conversations):
    tools = [tool | {"function": tool["function"] | {"description": "Adds."}} for tool in TOOLS]
    records = [record(n % 2, messages=messages, tools=tools) for n, messages in enumerate(conversations)]
    [batch] = Gate(Policy(groups={"size": len(records)}, batch={"size": 1})).submit(records)
    return batch


def test_a_run_of_messages_reaches_a_gradient_step(run_of):
    model, tokenizer = real_model(), real_tokenizer("qwen2_5")
    records = [record(n, messages=conversation(answer), tools=TOOLS) for n, answer in enumerate(["ownno", "ownyes"])]
    [batch] = open_run(run_of(records)).batches()
    tensors = batch.to_torch(tokenizer=tokenizer)
    call = '<tool_call>\n{"name": "add", "arguments": {"a": "ownargument"}}\n</tool_call>'
    assert trained_texts(tensors, tokenizer)[1] == f"{call}<|im_end|>ownreply<|im_end|>ownyes<|im_end|>"
    assert '<tools>\n{"type": "function"' in tokenizer.decode(tensors["input_ids"][1])
    assert tensors["loss_weights"].sum() == pytest.approx(1)

    def loss():
        return -(logprobs_of(model, tensors) * tensors["advantages"][:, None] * tensors["loss_weights"][:, 1:]).sum()

    before = loss()
    before.backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    with torch.no_grad():
        assert loss() < before


@pytest.mark.parametrize("greeting", [[], [{"role": "assistant", "content": "owngreeting"}]], ids=["plain", "greeting"])
def test_under_no_template_does_a_user_or_tool_token_train(greeting):
    system, *turns = conversation("ownanswer")
    messages = [system, *greeting, *turns]
    tokenizer, batch = real_tokenizer(), batch_of(messages)
    trained = {}
    for name, template in TEMPLATES.items():
        tokenizer.chat_template = template
        try:
            text = tokenizer.apply_chat_template(messages, tools=batch.to_dicts()[0]["tools"], tokenize=False)
        except Exception:
            text = ""
        if "ownargument" in text and "readresult" in text:
            trained[name] = "".join(trained_texts(batch.to_torch(tokenizer=tokenizer), tokenizer))
        else:
            with pytest.raises(Refused, match=r"the chat template (raised|leaves out)"):
                batch.to_torch(tokenizer=tokenizer)
    assert len(trained) > 0.6 * len(TEMPLATES)
    assert {name: text for name, text in trained.items() if "read" in text} == {}
    once_each = {name: text for name, text in trained.items() if text.count("ownreply") == text.count("ownanswer") == 1}
    assert {name: text for name, text in trained.items() if name not in once_each} == {}


def test_a_template_that_drops_earlier_reasoning_gives_a_new_row():
    tokenizer = real_tokenizer("qwen3")
    tensors = batch_of(conversation("ownanswer")).to_torch(tokenizer=tokenizer)
    first, last = trained_texts(tensors, tokenizer)
    assert "ownthought" in first and "ownreply" in first
    assert "ownanswer" in last and "ownthought" not in tokenizer.decode(tensors["input_ids"][1])


def test_half_an_emoji_is_rendered_as_a_replacement_character():
    tokenizer = real_tokenizer()
    assert trained_texts(batch_of(chat("u a\ud83d")).to_torch(tokenizer=tokenizer), tokenizer) == ["a\ufffd<|im_end|>"]


@pytest.mark.parametrize("template", ["qwen2_5", "qwen2_5_training", "llama3_1", "gptoss", "qwen3_coder"])
@pytest.mark.parametrize("arguments", ['{"a": "\\1', "[1, 2]"])
def test_malformed_arguments_train_as_the_model_wrote_them(template, arguments):
    tokenizer = real_tokenizer(template)
    tensors = batch_of([*chat("u"), calling(arguments)], [*chat("u"), calling({"a": 7})]).to_torch(tokenizer=tokenizer)
    malformed, sound = trained_texts(tensors, tokenizer)
    assert arguments in malformed
    if '{"a": 7}' in sound:
        assert malformed.strip() == sound.replace('{"a": 7}', arguments).strip()


def two_calls_at_once():
    calls = calling({"a": 1})["tool_calls"] * 2
    return [*chat("u"), {"role": "assistant", "content": "", "tool_calls": calls}]


@pytest.mark.parametrize(
    ("template", "messages", "cause"),
    [
        (None, conversation("ownanswer"), "leaves out a tool call"),
        ("gptoss", two_calls_at_once(), "leaves out a tool call"),
        ("gemma3", chat("u u a"), "must alternate"),
    ],
)
def test_what_a_template_cannot_render_is_refused_on_every_rank(template, messages, cause):
    batch = batch_of(chat("u a"), messages)
    for rank in range(3):
        with pytest.raises(Refused, match=cause):
            batch.share(rank, 3).to_torch(tokenizer=real_tokenizer(template))
    assert batch.to_torch(tokenizer=real_tokenizer("qwen2_5"))["record_index"].tolist() == [0, 1]
