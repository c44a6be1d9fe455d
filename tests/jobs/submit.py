"""Submit a small torch job with the real submitit, and print its id. One rank may meet a fault."""

import argparse
import datetime
import os
import pathlib
import time

import submitit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--fault", choices=["raise", "stall", "exit", "kill"])
parser.add_argument("--rank", type=int, default=2)
parser.add_argument("--nodes", type=int, default=2)
parser.add_argument("--tasks-per-node", type=int, default=2)
parser.add_argument("--timeout", type=float, default=3)
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--touch", type=pathlib.Path, help="once it is under way")
parser.add_argument("--srun", action="append", default=[], help="an option for srun")
options = parser.parse_args()


def load_batch(step, rank):
    if step == 5 and options.touch:
        options.touch.touch()
    if step == 5 and rank == options.rank:
        if options.fault == "raise":
            raise ValueError("sample 5 has no label")
        if options.fault == "stall":
            time.sleep(3600)
        if options.fault == "exit":
            os._exit(3)
        if options.fault == "kill":
            os.kill(os.getpid(), 9)
    time.sleep(0.05)


def train():
    import torch
    import torch.distributed as dist

    submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
    store, rank, size = next(dist.rendezvous("env://"))
    store.set(f"ready{rank}", "1")  # so that a short timeout does not cover a slow start
    store.wait([f"ready{peer}" for peer in range(size)])
    timeout = datetime.timedelta(seconds=options.timeout)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
    for step in range(options.steps):
        load_batch(step, rank)
        dist.all_reduce(torch.ones(4))
    dist.destroy_process_group()


executor = submitit.AutoExecutor(options.folder, cluster="slurm")
executor.update_parameters(
    name=f"job-{os.urandom(4).hex()}",  # jobs of one name would be a crash loop
    nodes=options.nodes,
    tasks_per_node=options.tasks_per_node,
    timeout_min=10,
    slurm_setup=["export GLOO_SOCKET_IFNAME=lo"],
    slurm_srun_args=options.srun,
)
print(executor.submit(train).job_id)
