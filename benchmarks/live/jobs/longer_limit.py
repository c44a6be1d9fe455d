"""Hangs that look like healthy pauses, and so are reported at half the collective's timeout."""

import os

import torch

from benchmarks.live.jobs.case import case
from benchmarks.live.jobs.training import between_epochs, folder, record

TIMEOUT_S = 150


@case("longer limit", culprits=(1,), timeout_s=TIMEOUT_S)
def spinning_rank(rank: int) -> None:
    """A search for a usable sample, in a shard that has none."""
    with between_epochs():
        if rank == 1:
            lengths = iter(int, None)  # endless zeros
            record("began")
            next(length for length in lengths if length > 0)  # stuck


@case("longer limit", culprits=(0,), timeout_s=TIMEOUT_S)
def blocked_in_torch_save(rank: int) -> None:
    """The file is on a dead mount. Opening a named pipe blocks in the same way."""
    with between_epochs() as trainer:
        if rank == 0:
            os.mkfifo(folder() / "model.pt")
            record("began")
            torch.save(trainer.model.state_dict(), folder() / "model.pt")  # stuck
