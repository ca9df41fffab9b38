"""What the Trainer's hooks measure."""

import torch
import torch.distributed as dist
from colossalai.utils import get_current_device


class Ratio:
    """One sum over another. Every rank must ask for a value that is taken across the ranks."""

    def __init__(self, epoch_only):
        self.epoch_only = epoch_only
        self.reset()

    def reset(self):
        self.last, self.total = torch.zeros(2, 2, device=get_current_device())

    def add(self, amount, weight):
        self.last[0], self.last[1] = amount, weight
        self.total += self.last

    def across_ranks(self, pair):
        pair = pair.clone()
        dist.all_reduce(pair)
        return (pair[0] / pair[1]).item()

    def get_last_step_value(self):
        return self.across_ranks(self.last)

    def get_accumulated_value(self):
        return self.across_ranks(self.total)


class LossMetric(Ratio):
    def update(self, loss):
        self.add(loss.detach().squeeze(), 1)

    def get_last_step_value(self):
        return self.last[0].item()


class AccuracyMetric(Ratio):
    def __init__(self, accuracy_func):
        super().__init__(epoch_only=True)
        self.accuracy_func = accuracy_func

    def update(self, logits, targets, batch_size):
        logits, targets = (each[0] if isinstance(each, (list, tuple)) else each for each in (logits, targets))
        self.add(self.accuracy_func(logits, targets), batch_size)


class ThroughputMetric(Ratio):
    """Samples a second, of all ranks together."""

    def __init__(self, ignored_steps, use_local):
        super().__init__(epoch_only=True)
        self.ignored_steps, self.use_local, self.steps = ignored_steps, use_local, 0

    def update(self, num_samples, seconds):
        self.steps += 1
        self.add(num_samples * dist.get_world_size(), seconds)
        if self.steps < self.ignored_steps:
            self.total.zero_()

    def get_last_step_value(self):
        return (self.last[0] / self.last[1]).item() if self.use_local else super().get_last_step_value()


class LearningRateMetric:
    def __init__(self, epoch_only, scheduler):
        self.epoch_only, self.scheduler = epoch_only, scheduler

    def get_last_step_value(self):
        return self.scheduler.get_last_lr()[0]

    get_accumulated_value = get_last_step_value
