"""Sample ranks for some seconds. It must run as the job's user, with no other threads."""

import contextlib
import math
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from triage.diagnosis.live.inspection.places import is_fetching, place_of
from triage.model.facts.dump import Frame, Stack
from triage.model.facts.gap import Gap
from triage.model.facts.stack import MAX_STACKS
from triage.model.rank_samples import Device, NodeSamples, RankSamples
from triage.model.snapshot import MAX_WATCHED_RANKS
from triage.node.inspection import profiler
from triage.node.inspection.source_lines import read_source_lines
from triage.node.watch import processes, py_spy
from triage.node.watch.find_ranks import FoundRank
from triage.node.watch.live_dumps import take_dumps
from triage.node.watch.process_facts import thread_names
from triage.node.watch.processes import ProcessTree
from triage.node.watch.pulse_files import Pulse, PulseFiles
from triage.node.watch.py_spy import Stacks
from triage.node.watch.sampling import Sample, effort_in, stacks_of_children, take_samples
from triage.util.errors import TriageError

# A loop that polls is caught in its test now and then. Such rare stacks are no sign of work.
_LEAST_SHARE_OF_A_STACK = 0.05
_LEAST_LOADER_SHARE = 0.1
_LOOKS_AT_WORKERS = 5
_WORKERS_TIME_LIMIT_S = 2
_STALE_AFTER_S = 3


class _Look(NamedTuple):
    """A rank at the start of the sampling, or at its end."""

    sample: Sample
    wakeups: int
    gloo_wakeups: int
    is_stopped: bool
    device: Device
    pulse: Pulse | None


def sample_ranks(
    node: str, ranks: Sequence[FoundRank], seconds: int, are_ranks: bool = True
) -> NodeSamples:
    """Raises TriageError, with the reason, if not one stack can be read."""
    gaps = []
    if len(ranks) > MAX_WATCHED_RANKS:
        why = f"only {MAX_WATCHED_RANKS} of its {len(ranks)} processes were sampled"
        gaps.append(Gap(what=node, why=why))
        ranks = ranks[:MAX_WATCHED_RANKS]
    before = _look_at(ranks)
    readable = [pid for pid, look in before.items() if isinstance(look.sample.stacks, Stacks)]
    if not readable:
        raise _why_none_is_readable(ranks[0].pid, before)
    profiles = profiler.record(readable, seconds)
    after = _look_at(ranks)
    recorded = {pid: stacks for pid, stacks in profiles.items() if isinstance(stacks, list)}
    texts = read_source_lines({pid: {s[0] for s in recorded[pid] if s} for pid in recorded})
    if texts is None:
        why = "reading it took too long, so a wait in a call such as `.item()` may have been missed"
        gaps.append(Gap(what=f"the job's source code on {node}", why=why))
    sampled = []
    for rank in ranks:
        name = f"rank {rank.rank} on {node}" if are_ranks else f"process {rank.pid} on {node}"
        if rank.pid not in before or rank.pid not in after:
            gaps.append(Gap(what=name, why="it ended, or its process cannot be read"))
            continue
        first, last = before[rank.pid], after[rank.pid]
        if rank.pid not in recorded:
            gaps.append(Gap(what=name, why=str(profiles.get(rank.pid, first.sample.stacks))))
        samples = _without_stacks(rank, first, last)
        threads = last.sample.stacks.threads if isinstance(last.sample.stacks, Stacks) else []
        add_stacks(samples, recorded.get(rank.pid) or threads[:1], threads[1:], texts or {})
        sampled.append(samples)
    _add_workers(sampled)
    _add_dumps(sampled, {rank.pid: rank.pulse_files for rank in ranks}, gaps)
    return NodeSamples(node=node, are_ranks=are_ranks, ranks=sampled, gaps=gaps)


def _look_at(ranks: Sequence[FoundRank]) -> dict[int, _Look]:
    samples = take_samples({r.pid: r.pulse.thread_id if r.pulse else None for r in ranks})
    looks = {}
    for rank in ranks:
        with contextlib.suppress(KeyError, *processes.UNREADABLE):
            process = psutil.Process(rank.pid)
            if (status := process.status()) != psutil.STATUS_ZOMBIE:
                looks[rank.pid] = _Look(
                    sample=samples[rank.pid],
                    wakeups=process.num_ctx_switches().voluntary,  # These are the main thread's.
                    gloo_wakeups=_gloo_wakeups(rank.pid),
                    is_stopped=status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP),
                    device=_device_of(rank.pid),
                    pulse=rank.pulse_files and rank.pulse_files.read(),
                )
    return looks


def _gloo_wakeups(pid: int) -> int:
    """The threads that run Gloo's collectives wake only for one."""
    count = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            status = (thread / "status").read_text(errors="replace")
            if status.startswith("Name:\tpt_gloo_runloop"):
                count += sum(map(int, re.findall(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)))
    return count


def _device_of(pid: int) -> Device:
    names = thread_names(pid)
    if any(re.match(r"pt_nccl|cuda", name) for name in names):
        return "gpu"
    return "cpu" if any("gloo" in name for name in names) else "unknown"


def _why_none_is_readable(pid: int, looks: Mapping[int, _Look]) -> TriageError:
    if looks:
        pid, look = next(iter(looks.items()))
        return TriageError(f"process {pid}: {look.sample.stacks}")
    # Without the right to read a process, not even its counters can be read.
    [answer] = py_spy.read_stacks([pid]).values()
    is_there = Path(f"/proc/{pid}").exists() and isinstance(answer, TriageError)
    return TriageError(f"process {pid}: {answer if is_there else 'it has ended'}")


def _without_stacks(rank: FoundRank, first: _Look, last: _Look) -> RankSamples:
    samples = RankSamples(
        rank=rank.rank,
        pid=rank.pid,
        is_guess=rank.is_guess,
        world=rank.world,
        world_size=rank.world_size,
        taken_at=time.time(),
        device=last.device,
        is_stopped=last.is_stopped,
        gil_is_held=first.sample.gil_is_held and last.sample.gil_is_held,
        effort=effort_in([first.sample, last.sample]),
        wakeups=last.wakeups - first.wakeups,
        gloo_has_run=last.gloo_wakeups > first.gloo_wakeups,
    )
    if first.pulse and last.pulse:
        samples.pulse_is_stale = last.sample.at - last.pulse.at > _STALE_AFTER_S
        beats_s = last.pulse.at - first.pulse.at
        # A pulse that has stopped shows no operations, whatever its rank does.
        if beats_s > 0 and not samples.pulse_is_stale:
            count = max(_operation_count(last.pulse) - _operation_count(first.pulse), 0)
            samples.operations = math.ceil(count * min(samples.effort.span_s / beats_s, 2))
            moved_at = max((group.moved_at for group in last.pulse.groups.values()), default=None)
            samples.quiet_s = moved_at and max(last.sample.at - moved_at, 0)
    return samples


def _operation_count(pulse: Pulse) -> int:
    return sum(group.sequence_number for group in pulse.groups.values())


def add_stacks(
    samples: RankSamples, stacks: list[Stack], others: list[Stack], texts: Mapping[Frame, str]
) -> None:
    """Sum up the main thread's stacks, in order. `others` are those of the other threads."""
    if not (stacks := [stack for stack in stacks if stack]):
        return
    counts = Counter(stacks)
    place_by_stack = {s: place_of(s, texts.get(s[0], ""), samples.device) for s in counts}
    place_counts = Counter(place_by_stack[stack] for stack in stacks)
    samples.places = [place for place, _ in place_counts.most_common()]
    index_of = {place: index for index, place in enumerate(samples.places)}
    samples.timeline = [index_of[place_by_stack[stack]] for stack in stacks]
    samples.has_one_stack = len(counts) == 1
    main = next(s for s, _ in counts.most_common() if place_by_stack[s] == samples.places[0])
    samples.threads = [main, *others]
    common = sum(count >= _LEAST_SHARE_OF_A_STACK * len(stacks) for count in counts.values())
    # If no stack is common, there are many.
    samples.effort = samples.effort.model_copy(update={"stack_count": common or len(counts)})


def _add_workers(ranks: Sequence[RankSamples]) -> None:
    """See where the workers are of the ranks that wait for them. A slow worker takes some looks."""
    tree = ProcessTree()
    counts: dict[int, Counter[Stack]] = {r.pid: Counter() for r in ranks if _waits_for_loader(r)}
    deadline = time.monotonic() + _WORKERS_TIME_LIMIT_S
    for _ in range(_LOOKS_AT_WORKERS):
        for pid, seen in counts.items():
            seen.update(filter(is_fetching, stacks_of_children(pid, tree)))
        if time.monotonic() > deadline:
            break
    for rank in ranks:
        if rank.pid in counts:
            rank.workers = [stack for stack, _ in counts[rank.pid].most_common(MAX_STACKS)]


def _waits_for_loader(rank: RankSamples) -> bool:
    count = sum(rank.places[index].kind == "loader" for index in rank.timeline)
    return count > _LEAST_LOADER_SHARE * len(rank.timeline)


def _add_dumps(
    ranks: Sequence[RankSamples], files_by_pid: Mapping[int, PulseFiles | None], gaps: list[Gap]
) -> None:
    """Ask only the ranks that began no operation. torch does not lock all that a dump reads."""
    quiet = [rank for rank in ranks if rank.operations == 0 and not rank.is_stopped]
    for world in {rank.world for rank in quiet}:
        by_number = {rank.rank: rank for rank in quiet if rank.world == world}
        # A watcher may be at work, so the pulse answers us under a name of our own.
        ours = {
            number: PulseFiles(Path(f"{files.stem}.inspect"))
            for number, rank in by_number.items()
            if (files := files_by_pid[rank.pid])
        }
        for dump in take_dumps(ours, gaps):
            if dump.rank in by_number:
                by_number[dump.rank].dump = dump
