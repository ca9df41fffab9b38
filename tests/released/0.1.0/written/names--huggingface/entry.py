"""Runs the train script that is its first argument, with a Trainer that does what flags cannot say."""

import os
import runpy
import sys

import transformers

NO_DECAY = ["bias", "norm"]  # parts of the names of parameters that are not decayed


class Trainer(transformers.Trainer):
    def __init__(self, *args, **kwargs):
        """Every micro-batch counts the same, however many labels it holds."""
        super().__init__(*args, **kwargs)
        self.model_accepts_loss_kwargs = False

    def get_decay_parameter_names(self, model):
        names = (name for name, _ in model.named_parameters())
        return [name for name in names if not any(part in name for part in NO_DECAY)]


if __name__ == "__main__":
    transformers.Trainer = transformers.trainer.Trainer = Trainer
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    runpy.run_path(sys.argv[0], run_name="__main__")
