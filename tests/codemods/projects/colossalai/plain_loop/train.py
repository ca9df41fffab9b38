"""One function, one fixed plugin, a step for each batch, and a layer that only some steps use."""

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin
from colossalai.nn.optimizer import HybridAdam


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.rare = torch.nn.Linear(8, 2), torch.nn.Linear(8, 2)

    def forward(self, inputs, takes_rare):
        return self.body(inputs) + self.rare(inputs) if takes_rare else self.body(inputs)


def main():
    colossalai.launch_from_torch()
    plugin = LowLevelZeroPlugin(stage=2, precision="fp32", max_norm=0.5)
    booster = Booster(plugin=plugin)
    data = torch.utils.data.TensorDataset(torch.randn(64, 8), torch.randn(64, 2))
    loader = plugin.prepare_dataloader(data, 4, shuffle=True)
    model = Net()
    optimizer = HybridAdam(model.parameters(), lr=0.02, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    model, optimizer, _, _, schedule = booster.boost(model, optimizer, lr_scheduler=schedule)
    for step, (inputs, targets) in enumerate(loader):
        optimizer.zero_grad()
        booster.backward((model(inputs, step % 3 == 1) - targets).square().mean(), optimizer)
        optimizer.step()
        schedule.step()


if __name__ == "__main__":
    main()
