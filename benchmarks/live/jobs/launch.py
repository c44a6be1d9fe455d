"""Starts the ranks of a case, under torchrun or through `mp.spawn`."""

import os
from importlib import import_module

import torch.distributed as dist
import torch.multiprocessing as mp

from benchmarks.live.jobs.case import CASES, Case
from benchmarks.live.jobs.training import folder, init

SUBJECTS = ("blocked", "collectives", "longer_limit", "pauses")


def all_cases() -> dict[str, Case]:
    for subject in SUBJECTS:
        import_module(f"benchmarks.live.jobs.{subject}")
    return CASES


def main(name: str) -> None:
    case = all_cases()[name]
    if case.spawned:
        mp.spawn(run_spawned_rank, args=(name,), nprocs=case.ranks)
    else:
        run_rank(case, int(os.environ["RANK"]))


def run_rank(case: Case, rank: int) -> None:
    if not case.calls_init:
        init(case.timeout_s)
    case.function(rank)
    dist.barrier()
    dist.destroy_process_group()


def run_spawned_rank(rank: int, name: str) -> None:
    """As in torch's tutorials, the rank is an argument and is in no environment variable."""
    case = all_cases()[name]
    store = (folder() / "store").as_uri()
    init(case.timeout_s, init_method=store, rank=rank, world_size=case.ranks)
    case.function(rank)
