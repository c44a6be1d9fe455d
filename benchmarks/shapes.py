"""Simulated hung jobs of four shapes: flat or 3-D, with shallow or deep stacks.

Every dump is a full ring buffer of 2,000 entries, with the fields and the opcodes of torch 2.13.
The simulator runs two data-parallel replicas, one of which has a stalled rank. The large job has
that replica once, and the healthy one many times, each time with its own groups and its own clock.
"""

import pickle
import re
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import torch_pickle
from benchmarks.fleet import EvenLayout
from tests.simulator import Fault, Layout, SimulatedJob
from tests.simulator.dumps import EPOCH_NS, Recording

_STALLED_REPLICA = 1
_SIMULATED_FRAMES = 4
_FIELDS_IN_TORCHS_ORDER = (
    *("frames", "record_id", "pg_id", "process_group", "thread_name", "thread_id"),
    *("collective_seq_id", "p2p_seq_id", "op_id", "profiling_name", "time_created_ns"),
    *("input_sizes", "input_dtypes", "output_sizes", "output_dtypes", "state"),
    *("time_discovered_started_ns", "time_discovered_completed_ns"),
    *("retired", "timeout_ms", "is_p2p"),
)
# A time is the only number that needs eight bytes, and its highest byte stays the same for years.
_HIGHEST_BYTE = re.escape(struct.pack("<q", EPOCH_NS)[7:])
_TIME = re.compile(pickle.LONG1 + b"\x08(.{7}" + _HIGHEST_BYTE + b")", re.DOTALL)


class Shape(NamedTuple):
    """How a job is split up, and how deep its stacks are. The rest is data parallelism."""

    name: str
    tp: int
    pp: int
    frames: int

    @property
    def culprit(self) -> int:
        """The stalled rank. It is in the first pipeline stage, so any size of job has it."""
        return _STALLED_REPLICA * self.tp

    def layout(self, world: int) -> Layout:
        return EvenLayout(tp=self.tp, dp=world // (self.tp * self.pp), pp=self.pp)


# With more than two pipeline stages, torchfrtrace takes the sends for mismatches and gives up.
SHAPES = (
    Shape("flat, shallow stacks", tp=1, pp=1, frames=_SIMULATED_FRAMES),
    Shape("flat, deep stacks", tp=1, pp=1, frames=40),
    Shape("3-D, shallow stacks", tp=8, pp=2, frames=_SIMULATED_FRAMES),
    Shape("3-D, deep stacks", tp=8, pp=2, frames=40),
)


def write(folder: Path, shape: Shape, world: int) -> Path:
    """Write the dumps of all ranks, and return the folder."""
    folder.mkdir(exist_ok=True)
    layout = shape.layout(world)
    for part, ranks in _ranks_by_part(layout).items():
        template = _template(shape, part)
        for rank, data in _copies(template, layout, ranks):
            (folder / f"nccl_trace_rank_{rank}").write_bytes(data)
    return folder


def _ranks_by_part(layout: Layout) -> dict[int, list[int]]:
    """For each simulated rank, return the ranks of the large job that play its part."""
    ranks: dict[int, list[int]] = {}
    for rank in range(layout.world):
        stage, in_stage = divmod(rank, layout.tp * layout.dp)
        replica, shard = divmod(in_stage, layout.tp)
        simulated_replica = 1 if replica == _STALLED_REPLICA else 0
        part = (2 * stage + simulated_replica) * layout.tp + shard
        ranks.setdefault(part, []).append(rank)
    return ranks


def _copies(template: bytes, layout: Layout, ranks: list[int]) -> Iterator[tuple[int, bytes]]:
    """Yield each rank's dump. It has the rank's own groups, and times that no other dump has."""
    pieces = _TIME.split(template)
    times_ns = [int.from_bytes(piece, "little") for piece in pieces[1::2]]
    for rank in ranks:
        pieces[1::2] = [torch_pickle.integer(time_ns + 1009 * rank) for time_ns in times_ns]
        data = b"".join(pieces)
        for desc, groups in layout.groups.items():
            group = groups[rank]
            values = {f"@{desc}": group.name, f"@{desc} ranks": str(list(group.members))}
            for placeholder, value in values.items():
                data = data.replace(torch_pickle.string(placeholder), torch_pickle.string(value))
        yield rank, data


@cache
def _small_job(tp: int, pp: int, culprit: int) -> SimulatedJob:
    layout = EvenLayout(tp=tp, dp=2, pp=pp)
    fewest_calls = min(len(list(layout.step(place, 0))) for place in range(layout.world))
    steps = Recording().buffer // fewest_calls + 10
    return SimulatedJob(layout, Fault("stall", culprit, step=steps - 1), steps=steps)


def _template(shape: Shape, part: int) -> bytes:
    """Return a simulated rank's dump, with placeholders for its groups' names and members."""
    content = pickle.loads(_small_job(shape.tp, shape.pp, shape.culprit).dump(part))
    descs = [group["desc"] for group in content["pg_config"].values()]
    return torch_pickle.dumps(
        {
            "version": content["version"],
            "pg_config": {
                f"@{desc}": {"name": f"@{desc}", "desc": desc, "ranks": f"@{desc} ranks"}
                for desc in descs
            },
            "comm_lib_version": "2.28.9",
            "pg_status": content["pg_status"],
            "entries": [_as_torch_records(entry, shape.frames) for entry in content["entries"]],
        }
    )


def _as_torch_records(entry: dict[str, Any], depth: int) -> dict[str, Any]:
    """Give a simulated entry all of torch's fields, a stack of this depth, and its placeholder."""
    own = [_frame(**frame) for frame in entry["frames"]]
    desc = entry["process_group"][1]
    entry = entry | {
        "frames": [*own[:2], *_framework_frames(depth - len(own)), *own[2:]],
        "process_group": (f"@{desc}", desc),
        "thread_name": "python",
        "thread_id": "140506940275584",
    }
    return {field: entry[field] for field in _FIELDS_IN_TORCHS_ORDER}


@cache
def _framework_frames(count: int) -> list[dict[str, Any]]:
    return [_frame(f"layer_{n}", f"/opt/venv/site-packages/lib/m{n}.py", n) for n in range(count)]


@cache
def _frame(name: str, filename: str, line: int) -> dict[str, Any]:
    """Equal frames are one object, so that they are pickled once."""
    return {"name": name, "filename": filename, "line": line}
