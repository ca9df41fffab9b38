import copy

import colossalai
import colossalai.nn as col_nn
import torch
from colossalai.core import global_context as gpc
from torch import nn

args = colossalai.get_default_parser().parse_args()
colossalai.launch_from_torch(config=args.config)
rank, size = gpc.get_global_rank(), gpc.config.get("gradient_accumulation", 1)
whole = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8, bias=False), nn.Tanh()) for _ in range(4)))
batches = [(torch.randn(4, 3, 8), torch.randn(4, 3, 8)) for _ in range(6)]


def own_part():
    """This rank's share of `whole`."""
    if gpc.tensor_parallel_size > 1:
        layers = []
        for index, (linear, activation) in enumerate(whole):
            part = (col_nn.Linear1D_Row if index % 2 else col_nn.Linear1D_Col)(8, 8, bias=False)
            part.weight.data.copy_(linear.weight.chunk(2, index % 2)[rank])
            layers += [part, activation]
        return nn.Sequential(*layers)
    return copy.deepcopy(whole[2 * rank : 2 * rank + 2])


model = own_part()
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
engine, loader, _, _ = colossalai.initialize(model, optimizer, nn.MSELoss(), batches)
reference = torch.optim.SGD(whole.parameters(), lr=1.0)
data = iter(loader)
for step, (inputs, targets) in enumerate(batches, 1):
    engine.zero_grad()
    engine.execute_schedule(data, return_output_label=False)
    engine.step()
    (nn.functional.mse_loss(whole(inputs), targets) / size).backward()
    if step % size == 0:
        limit = gpc.config.get("clip_grad_norm")
        assert not limit or nn.utils.clip_grad_norm_(whole.parameters(), limit) > limit
        reference.step()
        reference.zero_grad()
torch.testing.assert_close(list(model.parameters()), list(own_part().parameters()))
