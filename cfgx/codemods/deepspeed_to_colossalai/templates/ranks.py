"""How the ranks find each other."""

import os
import socket
import sys

import torch
import torch.distributed as dist
from colossalai import accelerator


def get_local_rank():
    return int(os.environ["LOCAL_RANK"])


def pass_local_rank():
    """Add the flag that the deepspeed launcher gave to each rank, and torchrun does not."""
    if "LOCAL_RANK" in os.environ and not any(
        word.startswith(("--local_rank", "--local-rank")) for word in sys.argv
    ):
        sys.argv.insert(1, f"--local_rank={get_local_rank()}")


def find_mpi_ranks(port):
    from mpi4py import MPI

    rank, hosts = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.allgather(socket.gethostname())
    os.environ.update(
        RANK=str(rank), WORLD_SIZE=str(len(hosts)), LOCAL_RANK=str(hosts[:rank].count(hosts[rank]))
    )
    os.environ.update(MASTER_ADDR=hosts[0], MASTER_PORT=str(port))


def init_distributed(dist_backend=None, auto_mpi_discovery=True, distributed_port=29500, **options):
    """Join the other ranks, once. Unlike `colossalai.launch`, this leaves the random generators alone."""
    backend = accelerator.get_accelerator()
    if not dist.is_initialized():
        needed = {"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"}
        if auto_mpi_discovery and not needed <= set(os.environ) and not options.get("init_method"):
            find_mpi_ranks(distributed_port)
        given = {
            key: options[key] for key in ("timeout", "init_method", "rank", "world_size") if key in options
        }
        dist.init_process_group(backend.communication_backend, **given)
    if backend.support_set_device and "LOCAL_RANK" in os.environ:
        backend.set_device(get_local_rank())


def broadcast_weights(model):
    """Every rank starts from the first rank's weights. Booster's ZeRO plugins do not see to that."""
    for weight in model.parameters():
        broadcast(weight, 0)


def broadcast(weight, source):
    values = weight.data.to(accelerator.get_accelerator().get_current_device()).contiguous()
    dist.broadcast(values.flatten().view(torch.uint8), source)
    weight.data.copy_(values)
