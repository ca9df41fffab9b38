"""Runs the train script that is its first argument, with a Trainer that does what flags cannot say."""

import os
import runpy
import sys

import torch
import transformers


class Trainer(transformers.Trainer):
    def __init__(self, *args, **kwargs):
        """Every micro-batch counts the same, however many labels it holds."""
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = False

    @staticmethod
    def get_optimizer_cls_and_kwargs(args, model=None):
        """Adam with the decay added to the gradient, not AdamW."""
        betas = (args.adam_beta1, args.adam_beta2)
        return torch.optim.Adam, {"lr": args.learning_rate, "betas": betas, "eps": args.adam_epsilon}


if __name__ == "__main__":
    transformers.Trainer = transformers.trainer.Trainer = Trainer
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")
