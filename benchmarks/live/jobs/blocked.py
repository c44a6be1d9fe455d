"""Hangs in which a rank blocks in its own code, and the others wait for it in a collective."""

import ctypes
import fcntl
import multiprocessing
import os
import queue
import signal
import subprocess
import threading
import time
from urllib.request import urlopen

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

from benchmarks.live.jobs.case import case
from benchmarks.live.jobs.training import (
    BATCH,
    WIDTH,
    Trainer,
    batch,
    between_epochs,
    folder,
    record,
    server_url,
)


@case("hang", culprits=(1,))
def loader_worker(rank: int) -> None:
    """One sample is on a dead mount. Opening a named pipe blocks in the same way."""
    dead_file = folder() / f"sample{rank}.bin"
    os.mkfifo(dead_file)

    class Samples(Dataset):
        def __len__(self) -> int:
            return 100 * BATCH

        def __getitem__(self, index: int) -> torch.Tensor:
            if rank == 1 and index == 30 * BATCH:
                record("began")
                dead_file.read_bytes()  # stuck
            return torch.randn(WIDTH)

    trainer = Trainer()
    for inputs in DataLoader(Samples(), batch_size=BATCH, num_workers=2):
        trainer.step(inputs)


@case("hang", culprits=(2,), ranks=3)
def lock(rank: int) -> None:
    """An error path left the lock held."""
    metrics_lock = threading.Lock()
    with between_epochs():
        if rank == 2:
            metrics_lock.acquire()
            record("began")
        with metrics_lock:  # stuck
            print("epoch done")


@case("hang", culprits=(0,))
def lock_beside_a_logging_thread(rank: int) -> None:
    """An experiment tracker's thread goes on writing system metrics while the rank is stuck."""

    def log_system_metrics() -> None:
        while True:
            with (folder() / f"system{rank}.log").open("a") as log:
                print(time.time(), os.getloadavg(), file=log)
            time.sleep(2)

    threading.Thread(target=log_system_metrics, daemon=True).start()
    flushed = threading.Event()
    with between_epochs():
        if rank == 0:
            record("began")
            flushed.wait()  # stuck


@case("hang", culprits=(1,))
def file_lock_before_the_first_step(rank: int) -> None:
    """Rank 0 never releases the lock of the dataset's cache."""
    with (folder() / "cache.lock").open("w") as cache:
        if rank == 0:
            fcntl.flock(cache, fcntl.LOCK_EX)
        dist.barrier()
        if rank == 1:
            record("began")
            fcntl.flock(cache, fcntl.LOCK_EX)  # stuck
        Trainer().train()


@case("hang", culprits=(0,))
def socket(rank: int) -> None:
    """The metrics server takes the request and never answers."""
    with between_epochs():
        if rank == 0:
            record("began")
            urlopen(server_url("/silent"))  # stuck


@case("hang", culprits=(1, 3), ranks=4)
def socket_on_two_ranks(rank: int) -> None:
    """Two ranks read their next shard from the same dead server."""
    with between_epochs():
        if rank in (1, 3):
            record("began")
            urlopen(server_url("/silent"))  # stuck


@case("hang", culprits=(0,))
def subprocess_with_a_full_pipe(rank: int) -> None:
    """Nobody reads the child's output, so the child never ends."""
    with between_epochs():
        if rank == 0:
            child = subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE)
            record("began")
            child.wait()  # stuck


@case("hang", culprits=(1,))
def poll_for_a_file_that_never_comes(rank: int) -> None:
    with between_epochs():
        if rank == 1:
            record("began")
            while not (folder() / "shard.ready").exists():
                time.sleep(1)  # stuck


@case("hang", culprits=(1,))
def queue_whose_producer_died(rank: int) -> None:
    batches: queue.Queue[torch.Tensor] = queue.Queue(maxsize=2)

    def prefetch() -> None:
        for index in range(100):
            if rank == 1 and index == 30:
                record("began")
                return
            batches.put(batch())

    threading.Thread(target=prefetch, daemon=True).start()
    trainer = Trainer()
    while True:
        inputs = batches.get()  # stuck
        trainer.step(inputs)


@case("hang", culprits=(0,))
def pool_whose_worker_was_killed(rank: int) -> None:
    """A `multiprocessing.Pool` waits for ever for the task of a worker that ran out of memory."""
    with between_epochs():
        if rank == 0:
            with multiprocessing.Pool(2) as pool:
                record("began")
                pool.map(signal.raise_signal, [signal.SIGKILL])  # stuck


@case("hang", culprits=(0,))
def prompt_that_nobody_answers(rank: int) -> None:
    with between_epochs():
        if rank == 0:
            record("began")
            input("The results folder exists. Overwrite it? ")  # stuck


@case("hang", culprits=(1,))
def held_gil(rank: int) -> None:
    """A C extension blocks without releasing the GIL, so no other thread of the rank runs."""
    library = ctypes.PyDLL(None)
    empty_pipe, _ = os.pipe()
    with between_epochs():
        if rank == 1:
            record("began")
            library.read(empty_pipe, ctypes.create_string_buffer(1), 1)  # stuck


@case("hang", culprits=(1,), ranks=3)
def sigstop(rank: int) -> None:
    """The rank sends the signal itself, so that the line at which it stops is known."""
    with between_epochs():
        if rank == 1:
            record("began")
            signal.raise_signal(signal.SIGSTOP)  # stuck


@case("hang", culprits=(1,), spawned=True)
def mp_spawn(rank: int) -> None:
    results = multiprocessing.Queue()
    with between_epochs():
        if rank == 1:
            record("began")
            results.get()  # stuck
