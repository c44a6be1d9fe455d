"""Small Gloo jobs that hang or pause, for record_live.py. Run one as `python stuck.py NAME`.

A comment such as `# <lock>` marks a line that a test expects in a verdict.
"""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from ctypes import PyDLL
from pathlib import Path

import torch
import torch.distributed as dist

JOBS = {}
FOR_EVER = 3600


def job(size=3, start="fork"):
    def register(function):
        JOBS[function.__name__] = function, size, start
        return function

    return register


def step(group=None):
    dist.all_reduce(torch.ones(4), group=group)  # <step>


def block():
    time.sleep(FOR_EVER)  # <block>


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 3 and dist.get_rank() == 1:
            time.sleep(FOR_EVER)  # <worker>
        return index


class Blocks(torch.autograd.Function):
    """Calls a function in the backward pass."""

    @staticmethod
    def forward(context, tensor, function):
        context.function = function
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        context.function()
        return gradient, None


class SlowToSave:
    def __reduce__(self):
        block()


@job(size=2, start="spawn")
def two_spawned(rank):
    if rank == 1:
        block()


@job(size=4)
def half_stuck(rank):
    if rank >= 2:
        block()


@job()
def most_stuck(rank):
    if rank:
        block()


@job()
def loader(rank):
    for _ in torch.utils.data.DataLoader(Data(), num_workers=2):  # <loader>
        step()


@job()
def lock(rank):
    if rank == 1:
        held = threading.Lock()
        held.acquire()
        held.acquire()  # <lock>


@job()
def silent_socket(rank):
    if rank == 2:
        ours, _theirs = socket.socketpair()
        ours.makefile().readline()  # <socket>


def helper():
    time.sleep(FOR_EVER)  # <thread>


@job()
def other_thread(rank):
    if rank == 1:
        thread = threading.Thread(target=helper)
        thread.start()
        thread.join()  # <join>


@job()
def child_process(rank):
    if rank == 1:
        subprocess.run([sys.executable, __file__, "--block"], check=True)  # <child>


@job()
def gil(rank):
    if rank == 2:
        PyDLL(None).sleep(FOR_EVER)  # <gil>


@job()
def stopped(rank):
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)  # <stopped>


@job()
def stopped_in_a_collective(rank):
    if rank == 1:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGSTOP)).start()
    else:
        time.sleep(0.8)


@job()
def backward(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    for number in range(5):
        function = block if (rank, number) == (1, 3) else int
        Blocks.apply(model(torch.ones(4)), function).sum().backward()  # <backward>


@job()
def before_a_send(rank):
    tensor = torch.ones(4)
    for number in range(5):
        if rank > 0:
            dist.recv(tensor, rank - 1)  # <recv>
        if (rank, number) == (0, 3):
            block()
        if rank < 2:
            dist.send(tensor, rank + 1)


@job(size=2)
def both_receive(rank):
    dist.recv(torch.ones(4), 1 - rank)  # <both>


@job(size=2)
def waits_in_its_own_line(rank):
    if rank == 1:
        block()
    dist.all_reduce(torch.ones(4), async_op=True).wait()


@job()
def one_rank_only(rank):
    if rank == 0:
        dist.barrier()  # <alone>
    block()


@job()
def extra_gather(rank):
    if rank == 1:
        dist.all_gather([torch.ones(4) for _ in range(3)], torch.ones(4))  # <gather>


@job()
def crossed_groups(rank):
    first, second = dist.new_group(), dist.new_group()
    for number in range(6):
        for group in (second, first) if (rank, number) == (2, 5) else (first, second):
            step(group)


@job(size=4)
def one_group_moves(rank):
    groups = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    for number in range(FOR_EVER):
        if (rank, number) == (1, 3):
            block()
        step(groups[rank // 2])
        time.sleep(0.1)


@job()
def all_idle(_):
    block()


@job()
def evaluation(rank):
    if rank == 0:
        while True:
            sum(range(300_000))  # <spin>
            time.sleep(0.01)
    if rank == 1:
        while not Path("evaluated").exists():
            time.sleep(1)


@job()
def checkpoint(rank):
    if rank == 0:
        torch.save(SlowToSave(), os.devnull)


@job(size=3)
def crossed_at_first_use(rank):
    first, second = dist.new_group(), dist.new_group()
    step(second if rank == 1 else first)


def run_rank(name, rank, store):
    function, size, _ = JOBS[name]
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=size)
    for _ in range(5):
        step()
    function(rank)
    while True:
        step()


def main(name):
    _, size, start = JOBS[name]
    context = multiprocessing.get_context(start)
    store = Path(tempfile.mkdtemp(dir="."), "store").absolute()
    for rank in range(size):
        context.Process(target=run_rank, args=(name, rank, store)).start()


if __name__ == "__main__":
    block() if sys.argv[1] == "--block" else main(sys.argv[1])
