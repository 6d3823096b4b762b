"""Training in several processes, as started by `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")


def rank_and_size() -> tuple[int, int]:
    """This process's number and the number of processes; (0, 1) outside a process group."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


@contextmanager
def process_group(device: torch.device) -> Iterator[int]:
    """Join the processes that `torchrun` started, if it did, and give this one's rank."""
    join = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if join:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield rank_and_size()[0]
    finally:
        if join:
            distributed.destroy_process_group()


def agreed(value: T) -> T:
    """The first process's `value`, in every process."""
    if rank_and_size()[1] == 1:
        return value
    box = [value]
    distributed.broadcast_object_list(box, src=0)
    return box[0]


def parallel(objective: nn.Module) -> nn.Module:
    """`objective`, with its gradients averaged over the processes. A step need not use every parameter."""
    if rank_and_size()[1] == 1:
        return objective
    return nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
