"""Data-parallel training on ColossalAI's Booster."""

import functools

import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import TorchDDPPlugin

from .replica import Replica


class DataParallel(Replica):
    def attach(self, optimizer, clip_norm=0.0):
        norms = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d)
        if any(isinstance(layer, norms) for layer in self.modules()):
            raise NotImplementedError("TorchDDPPlugin would share this model's batch statistics among ranks")
        booster = Booster(plugin=TorchDDPPlugin(find_unused_parameters=self.find_unused_parameters))
        model, optimizer, *_ = booster.boost(self.module, optimizer)
        self.run, self.update, self.clip_norm = model.__call__, optimizer.step, clip_norm
        self.backward = functools.partial(booster.backward, optimizer=optimizer)
