"""Name ranks, operations, groups and lines of code in the user's own terms."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import DEFAULT_GROUP, Op, ProcessGroup
from triage.model.facts.dump import Frame, Stack
from triage.util.ranges import fold_hosts, fold_ranks, name_ranks, shorten

_HOSTS_NAMED = 4


def who(case: Case, ranks: Collection[int]) -> str:
    """Name ranks with their place, such as `rank 2 on n3`."""
    hosts = {case.placement.hosts.get(rank, "") for rank in ranks}
    if not hosts or "" in hosts:
        return name_ranks(ranks)
    where = fold_hosts(hosts) if len(hosts) <= _HOSTS_NAMED else f"{len(hosts)} hosts"
    pods = {case.placement.pods.get(rank) for rank in ranks}
    inside = f" in pod {pods.pop()}" if len(pods) == 1 and None not in pods else ""
    return f"{name_ranks(ranks)}{inside} on {where}"


def callers(ops: Iterable[Op]) -> str:
    return name_ranks(op.rank for op in ops)


def source_line(frame: Frame) -> str:
    """Return a place such as `train.py:76`."""
    return f"{frame.file.rpartition('/')[2]}:{frame.line}"


def frame_name(frame: Frame) -> str:
    return f"{frame.function} ({source_line(frame)})"


@lru_cache(maxsize=4096)
def call_site(stack: Stack) -> str:
    """Name the innermost line of the user's own code. It is empty if the stack has none."""
    frame = frames.call_site(stack)
    return frame_name(frame) if frame else ""


@lru_cache(maxsize=4096)
def inside(stack: Stack) -> str:
    """Return words to follow a verb, such as ` in main (train.py:19)`, or none."""
    return f" in {call_site(stack)}" if call_site(stack) else ""


def call(op: Op) -> str:
    """Return words such as `all_reduce in sync_gradients (train.py:76)`."""
    return op.name + inside(op.stack)


def call_in(stack: Stack) -> str:
    """Name the call that a stack waits in, where no entry shows it."""
    return (frames.operation_name(stack) or "a call") + inside(stack)


def group_name(group: ProcessGroup) -> str:
    if group.desc == DEFAULT_GROUP:
        return "the default group"
    named = group.desc if group.desc not in ("", "undefined") else group.name[:8]
    return f"group {named} (ranks {shorten(fold_ranks(group.members), 4)})"


def kind_of_group(group: ProcessGroup) -> str:
    """Return words that also fit a group's siblings, such as `a tp group`."""
    if group.desc == DEFAULT_GROUP:
        return "the default group"
    return "a subgroup" if group.desc in ("", "undefined") else f"a {group.desc} group"


def operation(op: Op) -> str:
    """Return words such as `all_reduce #31 of the default group, in main (train.py:76)`."""
    peers = {"to": op.call.sends_to, "from": op.call.receives_from}
    which = " and ".join(f"{way} {name_ranks(ranks)}" for way, ranks in peers.items() if ranks)
    what = f"{which} in" if op.call.p2p else f"#{op.seq} of"
    where = f",{inside(op.stack)}" if call_site(op.stack) else ""
    return f"{op.name} {what.strip()} {group_name(op.group)}{where}"


def arguments(op: Op) -> str:
    """Return the call's dtypes and shapes, or the element count that a timeout line gives."""
    if op.is_logged:
        count = op.call.input_numel
        return f"{count:,} element{'' if count == 1 else 's'}" if count >= 0 else "unknown sizes"
    inputs, outputs = op.call.inputs, op.call.outputs
    shapes = inputs if inputs == outputs else f"{inputs or '[]'} -> {outputs or '[]'}"
    return f"{op.call.dtypes} {shapes}".strip() or "no tensors"


def duration(milliseconds: float) -> str:
    seconds = milliseconds / 1000
    if seconds < 1:
        return f"{milliseconds:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def sentence(text: str) -> str:
    start = text[:1] if text.startswith("torch") else text[:1].upper()
    return start + text[1:].rstrip(".") + "."
