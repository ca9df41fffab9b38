import torch
from megatron.core import parallel_state as state


def fit(network, optimizer, scheduler):
    generator = torch.Generator().manual_seed(state.get_data_parallel_rank())
    for index in range(20):
        inputs = torch.randn(4, 8, generator=generator)
        loss = (network(inputs) - 3 * inputs[:, :4]).square().mean()
        (loss / 2).backward()
        if index % 2 == 1:
            torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step(8 * state.get_data_parallel_world_size())
        if state.is_pipeline_last_stage() and state.get_tensor_model_parallel_rank() == 0:
            print(loss.item())
