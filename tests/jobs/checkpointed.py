"""A DDP job that saves a checkpoint at each step, and goes on from it when it is started again.

Its argument is a folder that all ranks share. On its first run its last rank hangs in step 5, and
writes the time into the file `hung`.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS, HANGS_IN = 10, 5
folder = Path(sys.argv[1])
checkpoint = folder / "checkpoint.pt"


def load_batch(step, hangs):
    if hangs and step == HANGS_IN:
        (folder / "hung").write_text(str(time.time()))
        time.sleep(3600)
    return torch.full((2, 4), float(step))


dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.Linear(4, 1)
saved = torch.load(checkpoint) if checkpoint.exists() else {"next": 0, "model": model.state_dict()}
model.load_state_dict(saved["model"])
ddp = torch.nn.parallel.DistributedDataParallel(model)
hangs = saved["next"] == 0 and rank == dist.get_world_size() - 1
if rank == 0:
    print(f"starting at step {saved['next']}", flush=True)
for step in range(saved["next"], STEPS):
    ddp(load_batch(step, hangs)).mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.01 * parameter.grad
    model.zero_grad()
    if rank == 0:
        torch.save({"next": step + 1, "model": model.state_dict()}, folder / "draft.pt")
        os.replace(folder / "draft.pt", checkpoint)
if rank == 0:
    print(f"finished after step {step}", flush=True)
time.sleep(2)  # So that the pulse beats once more, and marks the first collective.
dist.barrier()
dist.destroy_process_group()
