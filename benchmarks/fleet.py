"""A simulated job of any size, with dumps as large as real ones: 2,000 entries of 40 frames.

The simulator runs 16 ranks. Every rank of the large job is the one of those that plays its part,
with its own groups' names and members written into the pickle.
"""

import pickle
import pickletools
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tests.simulator import Fault, Layout, SimulatedJob
from tests.simulator.program import Call

TP, CULPRIT, STEPS = 8, 11, 340
_FRAMEWORK = [
    {
        "name": f"layer_{depth}",
        "filename": f"/opt/venv/site-packages/lib/m{depth}.py",
        "line": depth,
    }
    for depth in range(36)
]


class EvenLayout(Layout):
    def step(self, place: int, step: int) -> Iterator[Call]:
        """With no uneven gather, which torchfrtrace takes for a mismatch and soon gives up on."""
        return (call for call in super().step(place, step) if call.op != "gather")


@cache
def _small_job() -> SimulatedJob:
    return SimulatedJob(
        EvenLayout(tp=TP, dp=2), Fault("stall", CULPRIT, step=STEPS - 1), steps=STEPS
    )


def part_of(rank: int) -> int:
    return rank if rank // TP == CULPRIT // TP else rank % TP


def host_of(rank: int) -> str:
    return f"gpu{rank // TP:04}"


def groups_of(rank: int, world: int) -> dict[str, tuple[str, range]]:
    first, nodes = rank - rank % TP, world // TP
    return {
        "default_pg": ("0", range(world)),
        "tp": (str(1 + rank // TP), range(first, first + TP)),
        "dp": (str(1 + nodes + rank % TP), range(rank % TP, world, TP)),
    }


@cache
def _template(part: int) -> bytes:
    content = pickle.loads(_small_job().dump(part))
    names = {desc: (f"@{desc}", desc) for desc in ("default_pg", "tp", "dp")}
    content["pg_config"] = {
        name: {"name": name, "desc": desc, "ranks": f"@{desc} ranks"}
        for name, desc in names.values()
    }
    for entry in content["entries"]:
        entry["process_group"] = names[entry["process_group"][1]]
        entry["profiling_name"] = _one(entry["profiling_name"])
        entry["frames"] = [*entry["frames"][:2], *_FRAMEWORK, *entry["frames"][2:]]
    # torch, too, writes each string and each frame once, and remembers nothing else.
    return pickletools.optimize(pickle.dumps(content, protocol=2))


@cache
def _one(text: str) -> str:
    return text


@cache
def _string(text: str | range) -> bytes:
    data = (text if isinstance(text, str) else str(list(text))).encode()
    return pickle.BINUNICODE + struct.pack("<I", len(data)) + data


def dump(rank: int, world: int) -> bytes:
    data = _template(part_of(rank))
    for desc, (name, members) in groups_of(rank, world).items():
        data = data.replace(_string(f"@{desc}"), _string(name))
        data = data.replace(_string(f"@{desc} ranks"), _string(members))
    return data


def write(folder: Path, world: int, ranks: range | None = None) -> Path:
    folder.mkdir(exist_ok=True)
    for rank in ranks or range(world):
        (folder / f"nccl_trace_rank_{rank}").write_bytes(dump(rank, world))
    return folder
