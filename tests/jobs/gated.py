"""A job whose last rank stops at each of three gates, until a file of that gate's name exists."""

import os
import time

import torch
import torch.distributed as dist


def wait_for_data(gate):
    while not os.path.exists(gate):
        time.sleep(0.5)


def wait_for_lock(gate):
    while not os.path.exists(gate):
        time.sleep(0.5)


dist.init_process_group("gloo")
for gate, wait in (("first", wait_for_data), ("again", wait_for_data), ("other", wait_for_lock)):
    for _ in range(5):
        dist.all_reduce(torch.ones(4))
    if dist.get_rank() == dist.get_world_size() - 1:
        print("at", gate, flush=True)
        wait(gate)
dist.barrier()
dist.destroy_process_group()
