"""An ordinary DDP script. It knows nothing of Flight Recorder. One rank's data may never come."""

import argparse
import datetime
import os
import pathlib
import time

import torch
import torch._dynamo  # DDP would import this later, within the timeout of its first collective.
import torch.distributed as dist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--stuck", type=int, nargs="*", default=[], help="a rank for each restart")
parser.add_argument("--timeout", type=float, default=8)
parser.add_argument("--touch", type=pathlib.Path, help="once it is under way")
parser.add_argument("--gate", type=pathlib.Path, help="a file to wait for before training")
parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
parser.add_argument("--workers", type=int, default=0, help="of the DataLoader")
options = parser.parse_args()


def load_batch(index):
    restart = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))
    if index == 5 and [int(os.environ["RANK"])] == options.stuck[restart : restart + 1]:
        time.sleep(3600)
    time.sleep(0.05)
    return torch.ones(4)


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return load_batch(index)


def main():
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", ""), store)
    store.set(f"ready{rank}", "1")  # so that a short timeout does not cover a slow start
    store.wait([f"ready{peer}" for peer in range(size)])
    timeout = datetime.timedelta(seconds=options.timeout)
    backend, device = options.backend, "cuda" if options.backend == "nccl" else "cpu"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
    while options.gate and not options.gate.exists():
        time.sleep(0.1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(device))
    for step, batch in enumerate(torch.utils.data.DataLoader(Data(), num_workers=options.workers)):
        if step == 5 and options.touch:
            options.touch.touch()
        model(batch.to(device)).sum().backward()


if __name__ == "__main__":  # From Python 3.14, a DataLoader's worker imports this file.
    main()
