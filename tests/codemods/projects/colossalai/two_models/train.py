"""The generator's loss flows through the critic, whose gradients from it are discarded."""

import sys

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin, TorchDDPPlugin

colossalai.launch_from_torch()
booster = Booster(plugin=LowLevelZeroPlugin(stage=2, initial_scale=64) if sys.argv[1:] else TorchDDPPlugin())


def boosted(width):
    net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, width))
    return booster.boost(net, torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9))[:2]


(generator, generator_optimizer), (critic, critic_optimizer) = boosted(8), boosted(1)
torch.manual_seed(torch.distributed.get_rank())
for _ in range(6):
    fake, real = generator(torch.randn(4, 8)), torch.randn(4, 8) + 1
    generator_optimizer.zero_grad()
    booster.backward((critic(fake).float() - 1).square().mean(), generator_optimizer)
    generator_optimizer.step()
    critic_optimizer.zero_grad()
    scores = torch.cat([critic(fake.detach()), critic(real) - 1])
    booster.backward(scores.float().square().mean(), critic_optimizer)
    critic_optimizer.step()
