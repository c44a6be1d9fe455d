"""A DDP job that behaves as a file says, so that one start can show several things.

The file holds `balanced`, `slow`, `stuck` or `end`. Rank 1 is the odd one. Once it has begun to
behave in that way, the file `took-WAY` appears beside it.
"""

import os
import pathlib
import sys
import time

import torch
import torch.distributed as dist

ORDERS = pathlib.Path(sys.argv[1])
RANK = os.environ.setdefault("RANK", os.environ.get("SLURM_PROCID", ""))


def is_ordered(way):
    if RANK != "1" or ORDERS.read_text() != way:
        return False
    ORDERS.with_name(f"took-{way}").touch()
    return True


def augment():
    time.sleep(0.3)  # slow


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        if is_ordered("stuck"):
            open(ORDERS.with_name("fifo")).close()  # stuck
        return torch.ones(4)


def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    for batch in torch.utils.data.DataLoader(Data(), num_workers=1, prefetch_factor=1):  # loader
        time.sleep(0.1)  # forward
        if is_ordered("slow"):
            augment()
        model(batch).sum().backward()  # backward
        is_ordered("balanced")
        has_ended = torch.tensor(int(is_ordered("end")))
        dist.all_reduce(has_ended)
        if has_ended:
            break
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
