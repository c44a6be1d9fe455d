"""The job on the README's first screen. One of the last rank's reads never returns."""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Shards(Dataset):
    def __init__(self, is_broken):
        self.is_broken = is_broken

    def __len__(self):
        return 20

    def __getitem__(self, index):
        if self.is_broken and index == 10:
            silent_pipe, _ = os.pipe()
            os.read(silent_pipe, 1)
        return torch.ones(4)


def train():
    is_last = dist.get_rank() == dist.get_world_size() - 1
    for batch in DataLoader(Shards(is_broken=is_last), num_workers=1):
        dist.all_reduce(batch)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()
