"""The processes of a `torchrun` job. Each holds all rows, and takes its share of every batch."""

from __future__ import annotations

import atexit
import os

import torch
import torch.distributed as dist
from torch import Tensor

# `torchrun` sets all of these. A cluster's shell often leaves one behind, which starts no job.
_JOB_VARIABLES = ("WORLD_SIZE", "RANK", "MASTER_ADDR", "MASTER_PORT")


class Workers:
    """Without `torchrun` there is one, and nothing is sent."""

    def __init__(self, device: str) -> None:
        is_job = all(os.environ.get(name) for name in _JOB_VARIABLES)
        self.count = int(os.environ["WORLD_SIZE"]) if is_job else 1
        self._device = device
        if self.count > 1 and not dist.is_initialized():
            if device != "cpu":
                torch.cuda.set_device(device)
            dist.init_process_group("gloo" if device == "cpu" else "nccl")
            atexit.register(dist.destroy_process_group)
        self.rank = dist.get_rank() if self.count > 1 else 0

    def share(self, index: Tensor) -> Tensor:
        return index[..., self.rank :: self.count]

    def add(self, tensor: Tensor) -> Tensor:
        """Replace each worker's tensor by the sum of all."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def agree(self, tensor: Tensor) -> Tensor:
        """Replace each worker's tensor by the first's."""
        if self.count > 1:
            dist.broadcast(tensor, 0)
        return tensor

    def agree_on(self, number: int) -> int:
        return int(self.agree(torch.tensor(number, device=self._device)))
