"""Healthy jobs in which training stops for over a minute, and then goes on to the end.

A late rank really works, but most work lightly: short sleeps stand in for a GPU or a slow disk.
"""

import asyncio
import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from urllib.parse import urlsplit
from urllib.request import urlopen

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

from benchmarks.live import slow_server
from benchmarks.live.jobs.case import NCCL_TIMEOUT_S, case
from benchmarks.live.jobs.training import (
    GPU_STEP_S,
    WIDTH,
    Trainer,
    batch,
    between_epochs,
    folder,
    init,
    record,
    server_url,
)

PAUSE_S = int(os.environ.get("BENCH_PAUSE_S", 70))
SHARD_S = 0.25
CONVERTER = """
import sys, time, zlib
weights, end = open(sys.argv[1], "rb").read(), time.monotonic() + float(sys.argv[2])
with open(sys.argv[1] + ".exported", "wb") as exported:
    while time.monotonic() < end:
        exported.write(zlib.compress(weights * 20))
        time.sleep(0.1)
"""
GENERATOR = """
import socket, sys, time
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
connection, _ = server.accept()
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    sum(range(10**6))
    time.sleep(0.03)
"""


@contextlib.contextmanager
def pause() -> Iterator[None]:
    record("began")
    yield
    record("ended")


def for_seconds(seconds: float) -> Iterator[int]:
    """Count until the time is up, so that a pause is as long on any machine."""
    end, count = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        yield count
        count += 1


@torch.no_grad()
def score(model: torch.nn.Module) -> torch.Tensor:
    time.sleep(GPU_STEP_S)
    return model(batch()).mean()


def tokenize(shard: int) -> list[int]:
    """Read a shard from a slow disk, and turn its words into numbers."""
    time.sleep(SHARD_S)
    path = folder() / f"shard{shard}.txt"
    path.write_text(f"some words of shard {shard} " * 1000)
    return [zlib.crc32(word) for word in path.read_bytes().split()]


def shards_for(workers: int) -> range:
    return range(int(workers * PAUSE_S / SHARD_S))


@case("pause")
def evaluation_on_the_cpu(rank: int) -> None:
    with between_epochs() as trainer:
        if rank == 0:
            with pause(), torch.no_grad():
                for _ in for_seconds(PAUSE_S):
                    trainer.model(torch.randn(20_000, WIDTH))


@case("pause", ranks=3)
def light_evaluation(rank: int) -> None:
    with between_epochs() as trainer:
        if rank == 0:
            with pause():
                print(sum(score(trainer.model) for _ in for_seconds(PAUSE_S)))
        dist.barrier()


@case("pause", ranks=3)
def evaluation_in_a_subgroup(rank: int) -> None:
    evaluators = dist.new_group([0, 1])
    with between_epochs() as trainer:
        if rank in (0, 1):
            with pause():
                for _ in range(int(PAUSE_S / GPU_STEP_S)):
                    dist.all_reduce(score(trainer.model), group=evaluators)
        dist.barrier()


@case("pause")
def evaluation_by_a_remote_model(rank: int) -> None:
    """Rank 0 has each answer graded by a server, which takes two seconds over it."""
    with between_epochs() as trainer:
        if rank == 0:
            with pause():
                for _ in for_seconds(PAUSE_S):
                    urlopen(server_url(f"/grade?{score(trainer.model)}")).read()


@case("pause")
def grading_through_asyncio(rank: int) -> None:
    async def grade_answers() -> None:
        server = urlsplit(server_url("/"))
        for _ in for_seconds(PAUSE_S):
            reader, writer = await asyncio.open_connection(server.hostname, server.port)
            writer.write(f"GET /grade?{'token+' * 300} HTTP/1.0\r\n\r\n".encode())
            await reader.read()
            writer.close()

    with between_epochs():
        if rank == 0:
            with pause():
                asyncio.run(grade_answers())


@case("pause", ranks=3)
def one_long_request_to_another_ranks_server(rank: int) -> None:
    """Rank 1 starts an inference server, and rank 0 has it generate a whole batch at once."""
    port = torch.tensor(0)
    if rank == 1:
        command = [sys.executable, "-c", GENERATOR, str(PAUSE_S)]
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
        port += int(server.stdout.readline())
    dist.broadcast(port, src=1)
    with between_epochs():
        if rank == 0:
            with pause(), socket.create_connection(("127.0.0.1", int(port))) as connection:
                connection.makefile().read()


@case("pause")
def slow_checkpoint(rank: int) -> None:
    class SlowFile(io.FileIO):
        def write(self, data: bytes) -> int:
            time.sleep(len(data) / 100_000)
            return super().write(data)

    state = [torch.randn(25_000) for _ in range(PAUSE_S)]  # Each takes a second to write.
    with between_epochs():
        if rank == 0:
            with pause(), SlowFile(folder() / "model.pt", "w") as file:
                torch.save(state, file)
        dist.barrier()


@case("pause")
def export_in_a_subprocess(rank: int) -> None:
    weights = folder() / "model.pt"
    with between_epochs() as trainer:
        if rank == 0:
            torch.save(trainer.model.state_dict(), weights)
            with pause():
                subprocess.run([sys.executable, "-c", CONVERTER, weights, str(PAUSE_S)], check=True)


@case("pause")
def torch_compile(rank: int) -> None:
    """Rank 1 meets new shapes, and compiles for each with Inductor and an empty cache."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder() / "inductor")
    with between_epochs() as trainer:
        if rank == 1:
            with pause(), torch.no_grad():
                for count in for_seconds(PAUSE_S):
                    torch.compiler.reset()
                    torch.compile(trainer.model, dynamic=False)(torch.randn(count + 2, WIDTH))


@case("pause", calls_init=True)
def slow_start_before_init(rank: int) -> None:
    if rank == 1:
        with pause():
            for shard in for_seconds(PAUSE_S):
                tokenize(shard)
    init(NCCL_TIMEOUT_S)
    Trainer().train()


@case("pause")
def slow_start_after_init(rank: int) -> None:
    if rank == 0:
        with pause():
            for shard in for_seconds(PAUSE_S):
                tokenize(shard)
    dist.barrier()
    Trainer().train()


@case("pause")
def every_rank_idle(rank: int) -> None:
    with between_epochs(), pause():
        time.sleep(PAUSE_S)


@case("pause")
def slow_upload(rank: int) -> None:
    with between_epochs():
        if rank == 0:
            with pause():
                urlopen(server_url("/upload"), data=bytes(PAUSE_S * slow_server.BYTES_PER_S))


@case("pause")
def slow_download(rank: int) -> None:
    url = server_url(f"/download?{PAUSE_S * slow_server.BYTES_PER_S}")
    with between_epochs():
        if rank == 1:
            with pause(), urlopen(url) as response, (folder() / "shard.tar").open("wb") as file:
                shutil.copyfileobj(response, file)


@case("pause")
def preprocessing_in_a_process_pool(rank: int) -> None:
    with between_epochs():
        if rank == 0:
            with pause(), ProcessPoolExecutor(2) as pool:
                print(sum(map(len, pool.map(tokenize, shards_for(workers=2)))))
        dist.barrier()


@case("pause")
def preprocessing_in_a_thread_pool(rank: int) -> None:
    with between_epochs():
        if rank == 0:
            with pause(), ThreadPoolExecutor(2) as pool:
                print(sum(map(len, pool.map(tokenize, shards_for(workers=2)))))
        dist.barrier()


@case("pause")
def loader_worker_fills_its_shuffle_buffer(rank: int) -> None:
    class Stream(IterableDataset):
        def __iter__(self) -> Iterator[torch.Tensor]:
            for index in range(60):
                if rank == 1 and index == 30:
                    with pause():
                        for shard in for_seconds(PAUSE_S):
                            tokenize(shard)
                yield batch()

    trainer = Trainer()
    for inputs in DataLoader(Stream(), batch_size=None, num_workers=1):
        trainer.step(inputs)


@case("pause", ranks=3)
def polling_for_a_file_that_rank_0_writes(rank: int) -> None:
    """Rank 1 needs the file and polls for it. Rank 2 does not, and waits in the next step."""
    partial, tokens = folder() / "tokens.partial", folder() / "tokens.jsonl"
    with between_epochs():
        if rank == 0:
            with pause(), partial.open("w") as file:
                for shard in for_seconds(PAUSE_S):
                    print(json.dumps(tokenize(shard)), file=file)
            partial.rename(tokens)
        while rank == 1 and not tokens.exists():
            time.sleep(1)


@case("pause", ranks=3)
def slow_pipeline(rank: int) -> None:
    """One long input goes through three stages, each of which takes a third of the pause."""
    activations = batch()
    with between_epochs() as trainer, pause():
        if rank > 0:
            dist.recv(activations, src=rank - 1)
        for _ in for_seconds(PAUSE_S / 3):
            activations += score(trainer.model)
        if rank < 2:
            dist.send(activations, dst=rank + 1)
        dist.barrier()
