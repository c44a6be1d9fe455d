"""Hangs in which ranks disagree about a collective, or which involve several groups.

Where ranks disagree, there are three of them, so that the odd one is singled out.
"""

import itertools
import queue
import threading
import time

import torch
import torch.distributed as dist

from benchmarks.live.jobs.case import case
from benchmarks.live.jobs.training import GPU_STEP_S, Trainer, batch, between_epochs, record


@case("hang", culprits=(0,), ranks=3)
def collective_on_one_rank(rank: int) -> None:
    """The metrics are gathered inside `if rank == 0`."""
    with between_epochs():
        if rank == 0:
            record("began")
            dist.all_gather_object([None] * 3, {"accuracy": 0.9})  # stuck


@case("hang", culprits=(2,), ranks=3)
def uneven_data(rank: int) -> None:
    """One rank has a batch more than the others, which have gone on to the epoch's barrier."""
    trainer = Trainer()
    for index in range(31 if rank == 2 else 30):
        loss = trainer.loss(batch())
        if index == 30:
            record("began")
        loss.backward()  # stuck
        trainer.update()
    dist.barrier()


@case("hang", culprits=(1,), ranks=3)
def groups_in_opposite_order(rank: int) -> None:
    losses, counts = dist.new_group(), dist.new_group()
    with between_epochs():
        if rank == 1:
            record("began")
            dist.all_reduce(torch.ones(1), group=counts)  # stuck
            dist.all_reduce(torch.ones(1), group=losses)
        else:
            dist.all_reduce(torch.ones(1), group=losses)
            dist.all_reduce(torch.ones(1), group=counts)


@case("hang", culprits=(1,), ranks=3)
def send_and_recv(rank: int) -> None:
    """A pipeline's middle stage blocks. The first then waits in `send`, and the last in `recv`."""
    free_buffers = threading.Semaphore(30)  # The bug is that none is ever given back.
    activations = batch()
    for index in itertools.count():
        if rank > 0:
            dist.recv(activations, src=rank - 1)
        time.sleep(GPU_STEP_S)
        if rank == 1:
            if index == 30:
                record("began")
            free_buffers.acquire()  # stuck
        if rank < 2:
            dist.send(activations, dst=rank + 1)


@case("hang", culprits=(), ranks=3)
def recv_that_nobody_sends(rank: int) -> None:
    """Rank 2 expects a tensor from rank 0, which has gone on to the next step with rank 1.

    A send that rank 0 has skipped would look the same, so the verdict must blame nobody.
    """
    with between_epochs():
        if rank == 2:
            record("began")
            dist.recv(batch(), src=0)  # stuck


@case("hang", culprits=(3,), ranks=4)
def one_group_while_other_ranks_move(rank: int) -> None:
    """Two pairs of ranks each train a model. The first pair never stops."""
    pair, _ = dist.new_subgroups(group_size=2)
    with between_epochs(pair) as trainer:
        if rank == 3:
            record("began")
            queue.Queue().get()  # stuck
        trainer.train(steps=100_000)


@case("hang", culprits=(1,))
def one_group_while_a_side_thread_ticks(rank: int) -> None:
    """On every rank, the stuck one too, a thread goes on with a heartbeat in its own group."""
    heartbeats = dist.new_group()

    def beat() -> None:
        while True:
            dist.all_reduce(torch.ones(1), group=heartbeats)
            time.sleep(1)

    threading.Thread(target=beat, daemon=True).start()
    with between_epochs():
        if rank == 1:
            record("began")
            queue.Queue().get()  # stuck


@case("hang", culprits=(3,), ranks=4)
def tensor_and_data_parallel(rank: int) -> None:
    """Ranks 1 and 2 wait for rank 3. Rank 0 shares no group with it, and waits for rank 2."""
    tensor_group, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    data_group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    trainer = Trainer(data_group)
    for index in itertools.count():
        if rank == 3 and index == 30:
            record("began")
            threading.Event().wait()  # stuck
        inputs = batch()
        dist.all_reduce(inputs, group=tensor_group)
        trainer.step(inputs)
