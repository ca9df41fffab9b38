import urllib.parse

import colossalai.legacy
import torch
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc
from colossalai.legacy.utils import get_dataloader
from colossalai.nn.lr_scheduler import LinearWarmupLR
from torch import nn

# The legacy launch puts the host in brackets, which newer Pythons refuse for IPv4.
urllib.parse._check_bracketed_host = lambda host: None


def main():
    args = colossalai.legacy.get_default_parser().parse_args()
    colossalai.legacy.launch_from_torch(config=args.config, seed=3)
    data = torch.utils.data.TensorDataset(torch.randn(56, 8), torch.randint(4, (56,)))
    loader = get_dataloader(data, shuffle=True, batch_size=gpc.config.BATCH_SIZE)
    torch.manual_seed(gpc.get_local_rank(ParallelMode.DATA))
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=gpc.config.LR, momentum=0.9)
    scheduler = LinearWarmupLR(optimizer, total_steps=20, warmup_steps=2)
    engine, loader, _, scheduler = colossalai.legacy.initialize(
        model, optimizer, nn.CrossEntropyLoss(), loader, lr_scheduler=scheduler
    )
    for _ in range(gpc.config.NUM_EPOCHS):
        engine.train()
        for inputs, labels in loader:
            engine.zero_grad()
            loss = engine.criterion(engine(inputs), labels)
            engine.backward(loss)
            engine.step()
            scheduler.step()
        if gpc.get_global_rank() == 0:
            print(loss.item(), scheduler.get_last_lr())


if __name__ == "__main__":
    main()
