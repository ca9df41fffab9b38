"""A user's Trainer script. It records each loss, and the live state at each save, by parameter name."""

import json
from pathlib import Path

import torch
import transformers
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.squash = nn.LayerNorm(16)
        self.value = nn.Linear(16, 16)
        self.gate = nn.Linear(16, 16)

    def forward(self, hidden):
        normed = self.squash(hidden)
        return hidden + self.value(normed) * self.gate(normed).sigmoid()


class OwnModel(nn.Module):
    """Its names are not in alphabetical order, and many of its tensors have one shape."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(128, 16)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.head = nn.Linear(16, 128, bias=False)
        self.register_buffer("temperature", torch.tensor([1.5]))

    def forward(self, input_ids, labels):
        hidden = self.tokens(input_ids)
        for block in self.blocks:
            hidden = block(hidden)
        logits = self.head(hidden).float() / self.temperature
        return {"loss": nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())}


def whole(tensor):
    return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).detach().clone()


def live_state(trainer, parameter):
    if hasattr(parameter, "_hp_mapping") or hasattr(parameter, "ds_id"):
        moments = {key: safe_get_full_optimizer_state(parameter, key) for key in ("exp_avg", "exp_avg_sq")}
        return {"weight": safe_get_full_fp32_param(parameter), **moments}
    held = trainer.optimizer.state.get(parameter, {})
    moments = {key.removesuffix("_buffer"): whole(value) for key, value in held.items() if key != "step"}
    return {"weight": whole(parameter), **moments}


class Recording(transformers.Trainer):
    def _get_train_sampler(self, *args):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def _save_checkpoint(self, *args):
        super()._save_checkpoint(*args)
        if hasattr(zero := getattr(self.deepspeed, "optimizer", None), "_relink_hp_params_optimizer_state"):
            zero._relink_hp_params_optimizer_state()  # DeepSpeed links only the first group's by itself
        live = {name: live_state(self, parameter) for name, parameter in self.model.named_parameters()}
        if self.args.process_index == 0:
            torch.save(live, Path(self.args.output_dir, f"live-{self.state.global_step}.pt"))


def main():
    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    parser.add_argument("--config", help="a config.json's text; without it, the script's own model")
    parser.add_argument("--freeze", default="nothing")
    training, args = parser.parse_args_into_dataclasses()
    transformers.set_seed(3)
    rows = torch.randint(128, (64, 16))
    if args.config:
        config = transformers.AutoConfig.for_model(**json.loads(args.config))
        model = transformers.AutoModelForCausalLM.from_config(config)
    else:
        model = OwnModel()
    for name, parameter in model.named_parameters():
        parameter.requires_grad = args.freeze not in name
    samples = [{"input_ids": row, "labels": row} for row in rows]
    trainer = Recording(model=model, args=training, train_dataset=samples)
    trainer.train(training.resume_from_checkpoint)
    torch.distributed.barrier()


if __name__ == "__main__":
    main()
