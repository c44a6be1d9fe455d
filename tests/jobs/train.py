"""A small distributed training job with one fault injected at a chosen rank.

It runs under srun, torchrun or record.py. On NCCL the watchdog writes the dumps. Gloo has no
watchdog, so there a thread does the same work: when a rank reports a failure through the store,
every live rank writes its dump to the path that its environment names.
"""

import argparse
import datetime
import os
import signal
import threading
import time

import torch
import torch.distributed as dist

FAULTS = ["none", "stall", "late", "kill", "raise", "branch", "size", "order", "gpu_hang"]
LAYOUTS = ["dp", "2d", "pipeline", "batched", "coalesced"]


class Job:
    def __init__(self, options):
        self.options = options
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        self.device = "cuda" if options.backend == "nccl" else "cpu"
        self.step = 0
        self.tp = self.dp = None
        if options.layout == "2d":
            pairs = [[r, r + 1] for r in range(0, self.world, 2)]
            self.tp = self.own_group(pairs, "tp")
            self.dp = self.own_group([list(range(r, self.world, 2)) for r in (0, 1)], "dp")

    def own_group(self, memberships, desc):
        timeout = datetime.timedelta(seconds=self.options.timeout)
        groups = [dist.new_group(m, timeout=timeout, group_desc=desc) for m in memberships]
        return next(g for g, m in zip(groups, memberships, strict=True) if self.rank in m)

    def faulty(self, fault):
        here = (self.rank, self.step) == (self.options.culprit, self.options.at_step)
        return here and self.options.fault == fault

    def load_batch(self):
        if self.faulty("stall"):
            time.sleep(3600)
        if self.faulty("late"):
            time.sleep(self.options.timeout + 0.2)
        if self.faulty("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.faulty("raise"):
            raise KeyError("input_ids")
        return torch.ones(640 if self.faulty("size") else 512, device=self.device)

    def pass_along(self, batch):
        if self.rank > 0:
            dist.recv(batch, self.rank - 1)
        if self.rank < self.world - 1:
            dist.send(batch, self.rank + 1)

    def exchange_ring(self, batch):
        ops = [
            dist.P2POp(dist.isend, batch, (self.rank + 1) % self.world),
            dist.P2POp(dist.irecv, torch.empty_like(batch), (self.rank - 1) % self.world),
        ]
        for work in dist.batch_isend_irecv(ops):
            work.wait()

    def reduce_buckets(self, batch):
        with dist._coalescing_manager(device=torch.device(self.device)):
            for bucket in batch.chunk(2):
                dist.all_reduce(bucket)

    def forward(self, batch):
        if self.faulty("gpu_hang"):
            torch.cuda._sleep(120 * 10**9)  # clock cycles: about a minute
        if self.tp is not None:
            dist.all_reduce(batch, group=self.tp)
        layers = {
            "pipeline": self.pass_along,
            "batched": self.exchange_ring,
            "coalesced": self.reduce_buckets,
        }
        if self.options.layout in layers:
            layers[self.options.layout](batch)

    def count_tokens(self):
        dist.all_reduce(torch.ones(1, dtype=torch.int64, device=self.device))

    def gather_predictions(self, batch):
        dist.all_gather([torch.empty_like(batch) for _ in range(self.world)], batch)

    def sync_gradients(self, batch):
        dist.all_reduce(batch, group=self.dp)

    def train_step(self):
        batch = self.load_batch()
        if self.faulty("branch"):
            self.gather_predictions(batch)
        if self.faulty("order"):
            self.count_tokens()
        self.forward(batch)
        if self.tp is not None and not self.faulty("order"):
            self.count_tokens()
        self.sync_gradients(batch)
        return batch[0].item()

    def train(self):
        for step in range(self.options.steps):
            self.step = step
            self.train_step()
            if self.rank == 0:
                print(f"step {step} done", flush=True)


def write_dump(rank, backend):
    prefix = os.environ.get("TORCH_FR_DUMP_TEMP_FILE")
    if prefix:
        torch._lazy_modules.discard("_inductor")  # or naming the frames takes seconds of imports
        c10d = torch._C._distributed_c10d
        dump = c10d._dump_nccl_trace() if backend == "nccl" else c10d._dump_fr_trace()
        with open(f"{prefix}{rank}", "wb") as file:
            file.write(dump)


def set_dump_prefix(prefix, quietly):
    name = "TORCH_FR_DUMP_TEMP_FILE"
    os.makedirs(os.path.dirname(prefix), exist_ok=True)
    if not quietly:
        print(f"WARNING - {name}={os.environ[name]} will be overridden to {prefix}.", flush=True)
    os.environ[name] = prefix


def watch_for_failure(store, rank, dumped, finished):
    while not store.check(["failed"]):
        if finished.wait(0.1):
            return
    write_dump(rank, "gloo")
    store.set(f"dumped{rank}", "1")
    dumped.set()


def wait_for_dumps(job, store):
    """The first rank to exit may take the store with it, or have the others killed."""
    is_dead = job.options.fault in ("kill", "raise")
    live = [rank for rank in range(job.world) if not (is_dead and rank == job.options.culprit)]
    deadline = time.monotonic() + 10
    while not store.check([f"dumped{rank}" for rank in live]) and time.monotonic() < deadline:
        time.sleep(0.1)


def train_on_gloo(job, store):
    dumped, finished = threading.Event(), threading.Event()
    arguments = (store.clone(), job.rank, dumped, finished)
    watcher = threading.Thread(target=watch_for_failure, args=arguments, daemon=True)
    watcher.start()
    try:
        job.train()
    except RuntimeError:
        store.set("failed", "1")
        dumped.wait(10)
        wait_for_dumps(job, store)
        time.sleep(2)  # as the watchdog does, so that the others can print their own errors
        raise
    if job.options.fault == "none":
        finished.set()
        watcher.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--layout", choices=LAYOUTS, default="dp")
    parser.add_argument("--fault", choices=FAULTS, default="none")
    parser.add_argument("--culprit", type=int, default=2)
    parser.add_argument("--at-step", type=int, default=5)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--timeout", type=float, default=5)
    parser.add_argument("--dump-at-end", action="store_true")
    parser.add_argument("--dump-prefix", help="set inside the process, as torchtitan does")
    parser.add_argument("--quietly", action="store_true", help="without saying so")
    options = parser.parse_args()
    if options.dump_prefix:
        set_dump_prefix(options.dump_prefix, options.quietly)

    rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
    world = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
    serves = rank == 0 and "TORCHELASTIC_RUN_ID" not in os.environ
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), world, serves)
    timeout = datetime.timedelta(seconds=options.timeout)
    store.set(f"ready{rank}", "1")
    store.wait([f"ready{peer}" for peer in range(world)])
    dist.init_process_group(
        options.backend, store=store, rank=rank, world_size=world, timeout=timeout
    )
    job = Job(options)
    if options.backend == "gloo":
        train_on_gloo(job, store)
    else:
        job.train()
    if options.dump_at_end:
        write_dump(rank, options.backend)
    time.sleep(0.5 if options.fault == "none" else 4 * options.timeout)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
