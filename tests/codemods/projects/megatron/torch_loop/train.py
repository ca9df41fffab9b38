"""torch's wrapper and optimizer, with Megatron's parallel state and scheduler."""

import torch
import torch.distributed as dist
from loop import fit
from megatron.core import mpu
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
mpu.initialize_model_parallel(1, 1)
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))
optimizer = torch.optim.SGD(net.parameters(), lr=1.0, momentum=0.9)
model = DistributedDataParallel(net, process_group=mpu.get_data_parallel_group())
scheduler = OptimizerParamScheduler(
    optimizer,
    init_lr=0.0,
    max_lr=0.1,
    min_lr=0.01,
    lr_warmup_steps=32,
    lr_decay_steps=128,
    lr_decay_style="WSD",
    start_wd=0.05,
    end_wd=0.05,
    wd_incr_steps=128,
    wd_incr_style="constant",
    wsd_decay_steps=64,
    lr_wsd_decay_style="exponential",
)
fit(model, optimizer, scheduler)
