"""Stands for an entry point that owns no loop. It is read, and never run."""

from callbacks import datasets, forward_step, model_provider
from megatron.training import pretrain

if __name__ == "__main__":
    pretrain(datasets, model_provider, None, forward_step)
