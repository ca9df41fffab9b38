import torch
from colossalai.legacy.context import ParallelMode
from colossalai.legacy.core import global_context as gpc


def batches():
    generator = torch.Generator().manual_seed(gpc.get_global_rank())
    size = 8 // gpc.get_world_size(ParallelMode.DATA)
    while True:
        yield torch.randn(size, 8, generator=generator), torch.randn(size, 2, generator=generator)


class Loop:
    def __init__(self, engine, scheduler):
        self.engine, self.scheduler = engine, scheduler

    def run(self):
        data = batches()
        for _ in range(gpc.config.STEPS):
            self.engine.zero_grad()
            self.engine.execute_schedule(data, return_output_label=False)
            self.engine.step()
            self.scheduler.step()
