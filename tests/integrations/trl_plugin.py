"""Real TRL trainers on a tiny model, whose replies can be scripted."""

import datasets
import trl

from pipeline.integrations.trl import AdmitGRPOTrainer
from tests.integrations.byte_tokenizer import END, OTHER_END, byte_tokenizer
from tests.integrations.tiny import ON_CPU, model_for

GROUP_SIZE = 4
RIGHT, WRONG, CUT_OFF = f"yes{END}", f"no way{END}", "yes and"


def correct(completions, **_):
    return [float("yes" in str(completion)) for completion in completions]


def brief(completion_ids, **_):
    return [1 / len(ids) for ids in completion_ids]


class Observed:
    """Keeps what reaches the loss. With `replies`, rollout n of a batch starts with the nth, and later turns echo."""

    replies = None

    def _generate_single_turn(self, prompt_ids, images, num_generations):
        if self.replies is None:
            return super()._generate_single_turn(prompt_ids, images, num_generations)
        if num_generations == 1 and self.tools:
            texts = [self.after_tool(self._tokenizer.decode(ids)) for ids in prompt_ids]
        else:
            first = self.accelerator.process_index * len(prompt_ids)
            texts = [self.replies[(first + row) % len(self.replies)] for row in range(len(prompt_ids))]
        return self._tokenizer(texts)["input_ids"], None, None

    def _generate_and_score_completions(self, inputs):
        self.scored.append(super()._generate_and_score_completions(inputs))
        return self.scored[-1]


def make_trainer(folder, rewards=correct, *, replies=None, stock=False, groups=2, columns=None, args=None, **options):
    """A trainer that takes plain gradient steps of size 1, so that its weights show its gradients."""
    tokenizer = byte_tokenizer()
    model = model_for(tokenizer)
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids([END, OTHER_END])
    if args and args.get("beta"):
        # TRL loads its reference model by this name. It differs from the trained one, so the KL term has a gradient.
        reference = model_for(tokenizer)
        reference.lm_head.weight.data *= 5
        model.config._name_or_path = str(folder / "reference")
        reference.save_pretrained(model.config._name_or_path)
    settings = {
        **ON_CPU,
        "num_generations": GROUP_SIZE,
        "per_device_train_batch_size": GROUP_SIZE * groups,
        "max_completion_length": 8,
        "max_steps": 1,
        "logging_steps": 1,
        "shuffle_dataset": False,
        "gradient_checkpointing": False,
        "pad_to_multiple_of": 16,
        "optim": "sgd",
        "learning_rate": 1.0,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
    }
    prompts = [[{"role": "user", "content": f"task {number}"}] for number in range(64)]
    table = {"prompt": prompts} | {name: values * (64 // len(values)) for name, values in (columns or {}).items()}
    trainer = type("Trainer", (Observed, trl.GRPOTrainer if stock else AdmitGRPOTrainer), {})(
        model,
        rewards,
        trl.GRPOConfig(str(folder / "trained"), **settings | (args or {})),
        datasets.Dataset.from_dict(table),
        processing_class=tokenizer,
        **options,
    )
    trainer.replies = replies
    trainer.scored = []
    return trainer


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]
