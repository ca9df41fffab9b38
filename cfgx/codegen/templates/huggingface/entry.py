"""Runs the train script that is its first argument, with a Trainer that does what flags cannot say."""

import os
import runpy
import sys
from pathlib import Path

import torch
import transformers
from torch.optim.lr_scheduler import LambdaLR

from ..constants import LEARNING_RATE, NO_DECAY
from ..converted_trainer import last_saved_step, take_over
from ..curve import learning_rate
from ..job.records import converted_start
from ..model import complete_model, scale_new_models


class When:
    micro_batch_mean: bool
    coupled_adam: bool
    decay_by_name: bool
    spares_norms: bool
    scheduler: bool
    completes_model: bool
    scales_weights: bool
    takes_over: bool


class Trainer(transformers.Trainer):
    """The train script gets this class in place of the stock one."""

    if When.micro_batch_mean:

        def __init__(self, *args, **kwargs):
            """Every micro-batch counts the same, however many labels it holds."""
            super().__init__(*args, **kwargs)
            self.model_accepts_loss_kwargs = False

    if When.coupled_adam:

        @staticmethod
        def get_optimizer_cls_and_kwargs(args, model=None):
            """Adam with the decay added to the gradient, not AdamW."""
            betas = (args.adam_beta1, args.adam_beta2)
            return torch.optim.Adam, {"lr": args.learning_rate, "betas": betas, "eps": args.adam_epsilon}

    if When.decay_by_name:

        def get_decay_parameter_names(self, model):
            names = (name for name, _ in model.named_parameters())
            return [name for name in names if not any(part in name for part in NO_DECAY)]

    elif When.spares_norms:

        def get_decay_parameter_names(self, model):
            """Transformers 4.51 would decay an RMSNorm that is called `norm` or `q_norm`."""
            return [name for name in super().get_decay_parameter_names(model) if "norm." not in name]

    if When.scheduler:

        def create_scheduler(self, num_training_steps, optimizer=None):
            if self.lr_scheduler is None:  # type: ignore[has-type]
                optimizer = optimizer or self.optimizer
                self.lr_scheduler = LambdaLR(optimizer, lambda step: learning_rate(step) / LEARNING_RATE)
            return self.lr_scheduler

    if When.takes_over:

        def train(self, resume_from_checkpoint=None, *args, **kwargs):
            """Unless the script names a checkpoint: the newest in output_dir, or else START_CHECKPOINT."""
            if When.completes_model:
                complete_model(self.model)
            if isinstance(resume_from_checkpoint, (bool, type(None))):
                step = last_saved_step(Path(self.args.output_dir))
                resume_from_checkpoint = f"{self.args.output_dir}/checkpoint-{step}" if step else None
                if converted := converted_start(step):
                    take_over(self, *converted)
                    resume_from_checkpoint = str(converted[0])
            return super().train(resume_from_checkpoint, *args, **kwargs)

    elif When.completes_model:

        def train(self, *args, **kwargs):
            complete_model(self.model)
            return super().train(*args, **kwargs)


if __name__ == "__main__":
    transformers.Trainer = transformers.trainer.Trainer = Trainer
    if When.scales_weights:
        scale_new_models()
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")
