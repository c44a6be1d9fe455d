"""The small DDP training loop that the cases share, and the times that they record."""

import contextlib
import os
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WIDTH, BATCH = 32, 8
GPU_STEP_S = 0.1  # A sleep stands in for the GPU's share of a step.


def folder() -> Path:
    return Path(os.environ["JOB_FOLDER"])


def server_url(path: str) -> str:
    """An address on the slow server, which runs outside the job as a remote one would."""
    return os.environ["JOB_SERVER"] + path


def init(timeout_s: int, **arguments: Any) -> None:
    dist.init_process_group("gloo", timeout=timedelta(seconds=timeout_s), **arguments)


def record(event: str) -> None:
    """Note when the hang or the pause `began` or `ended`. The first rank to say so counts."""
    with contextlib.suppress(FileExistsError), (folder() / event).open("x") as file:
        file.write(str(time.time()))


def batch() -> torch.Tensor:
    return torch.randn(BATCH, WIDTH)


class Trainer:
    def __init__(self, group: dist.ProcessGroup | None = None) -> None:
        self.model = torch.nn.Sequential(
            torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, 1)
        )
        self.ddp = DistributedDataParallel(self.model, process_group=group)

    def loss(self, inputs: torch.Tensor) -> torch.Tensor:
        time.sleep(GPU_STEP_S)
        return self.ddp(inputs).square().mean()

    @torch.no_grad()
    def update(self) -> None:
        for parameter in self.model.parameters():
            parameter -= 0.01 * parameter.grad
        self.model.zero_grad()

    def step(self, inputs: torch.Tensor) -> None:
        self.loss(inputs).backward()
        self.update()

    def train(self, steps: int = 30) -> None:
        for _ in range(steps):
            self.step(batch())


@contextlib.contextmanager
def between_epochs(group: dist.ProcessGroup | None = None) -> Iterator[Trainer]:
    """Train for an epoch, run the body, and train for another."""
    trainer = Trainer(group)
    trainer.train()
    yield trainer
    trainer.train()
