"""Add to torch.distributed's messages what their lines say of the group, the work and the time."""

import re
from functools import cache

from triage.model.facts.log import LOCAL_GROUP, Fingerprint, Work
from triage.model.facts.log_time import seconds_into_year
from triage.readers.files.regex import Patterns
from triage.readers.job_log.fragments import Fragment
from triage.readers.job_log.messages.catalogue import Recognised, all_messages
from triage.readers.job_log.parsed import Fact, as_number, as_rank, fact_of
from triage.util.ranges import fold_ranks
from triage.util.text import printable

_GROUP = re.compile(
    r"\[(?:PG (?:ID )?(?P<id>\d+)(?: PG GUID (?P<name>\w+))? ?(?:\((?P<desc>[^)]{0,99})\))? )?"
    r"Rank (?P<rank>\d+)\]"
)
_TORCHCOMMS_RANK = re.compile(r"\[TC\]\[rank=(\d+)\]")
_WORK = re.compile(
    r"WorkNCCL\((?:SeqNum=(\d{1,18}), )?OpType=(\w{1,60})"
    r"(?:, NumelIn=(\d{1,18}), NumelOut=(\d{1,18}))?"
)
_COUNTERS = re.compile(
    r"ast enqueued (?:NCCL )?work: (-?\d{1,20}), last completed (?:NCCL )?work: (-?\d{1,20})"
)
_TIMEOUT_MS = re.compile(r"(?:Timeout\(ms\)=|Timed out waiting |timed out after )(\d{1,12})")
# As in `[E609 11:40:18.9`, for the 9th of June. torchrun and torchcomms pad the month.
_TIME = re.compile(r"\b[EFWI](\d\d?)(\d\d) (\d\d):(\d\d):(\d\d)")
_FINGERPRINT = re.compile(
    r"Rank (\d+) is running (?:inconsistent )?collective: CollectiveFingerPrint\("
    r"(?:SequenceNumber=(\d{1,18}),? ?)?OpType=(\w{1,60})"
    r"(?:, TensorShape=(\[[\d, ]{0,200}\]))?(?:, TensorDtypes=(\w{1,30}))?"
)
_PARAMETER_COUNT = re.compile(r"[Rr]ank (\d+) has (?:inconsistent )?(\d+) params")
_TIMED_OUT = ("timeout", "status", "watchdog_stuck")
_STOPPED_WAITING = (*_TIMED_OUT, "peer_lost", "wrong_size")


def shows_timeout(text: str, or_lost_peer: bool = True) -> bool:
    """Return whether some rank has timed out or lost a peer, so that the others should dump now."""
    return _patterns_of(_STOPPED_WAITING if or_lost_peer else _TIMED_OUT).occur_in(text)


@cache
def _patterns_of(kinds: tuple[str, ...]) -> Patterns:
    torchs = (message for message in all_messages() if message.file == "torch")
    return Patterns(message.pattern for message in torchs if message.kind in kinds)


def parse(found: Recognised, fragment: Fragment) -> list[Fact]:
    text = fragment.text
    fields = _group_and_rank(text) | fact_of(found, _message_around(found))
    groups = found.captures.groups
    if "not_joined" in groups:
        fields["ranks"] = fold_ranks(_listed_ranks(groups["not_joined"]))
    elif "joined" in groups:
        fields["size"] = max(_listed_ranks(groups["joined"]), default=0)
    elif fields["kind"] == "mismatch":
        fields["fingerprints"] = fingerprints = _fingerprints(text)
        fields["group_rank"] = fingerprints[0].group_rank if fingerprints else None
    else:
        fields |= {"work": _work(text), "counters": _counters(text), "at": time_of(text)}
    return [fields]


def stated_timeout_s(text: str) -> float | None:
    """Return how long a timeout's line says that its operation was given."""
    found = _TIMEOUT_MS.search(text)
    return int(found[1]) / 1000 if found else None


def time_of(text: str) -> int | None:
    """Read the time of one of torch's lines, as `seconds_into_year` counts it."""
    found = _TIME.search(text)
    return seconds_into_year(*map(int, found.groups())) if found else None


def _message_around(found: Recognised) -> str:
    """Return the message that holds the match, without the prefixes and paths before it."""
    text = found.captures.before + found.captures.from_start
    match_start = len(found.captures.before)
    openings = ("] ", "RuntimeError: ", "torch.dist")
    start = max(text.rfind(opening, 0, match_start + 1) for opening in openings)
    return text[max(start, match_start - 200, 0) :].removeprefix("] ")


def _group_and_rank(text: str) -> Fact:
    """Read a prefix such as `[PG ID 2 PG GUID 5(mesh_tp) Rank 1]`."""
    prefix = _GROUP.search(text)
    if prefix is None:
        torchcomms = _TORCHCOMMS_RANK.search(text)
        return {"group_rank": as_rank(torchcomms[1])} if torchcomms else {}
    if prefix["desc"] == "default_pg" or prefix["id"] == "0":
        group = "default"
    elif prefix["name"]:
        group = prefix["name"][:100]
    elif prefix["id"]:  # Each rank numbers its own groups, so this is no name that others share.
        group = f"{LOCAL_GROUP}{prefix['id']}"[:100]
    else:
        group = None
    return {"group_rank": as_rank(prefix["rank"]), "group": group}


def _work(text: str) -> Work | None:
    found = _WORK.search(text)
    if found is None:
        return None
    seq, op, numel_in, numel_out = found.groups()
    return Work(op, as_number(seq), as_number(numel_in), as_number(numel_out))


def _counters(text: str) -> tuple[int, ...] | None:
    """Read the last enqueued and completed work. Where there is none yet, it is 0."""
    found = _COUNTERS.search(text)
    if found is None:
        return None
    # torch writes -1 for none, and some releases print that as a huge unsigned number.
    return tuple(number if 0 < number < 1 << 62 else 0 for number in map(int, found.groups()))


def _fingerprints(text: str) -> tuple[Fingerprint, ...]:
    """Read the calls that a mismatch compares. The writer's own comes first."""
    calls = [
        (rank, op, as_number(seq), f"{dtype} {shape}".strip())
        for rank, seq, op, shape, dtype in _FINGERPRINT.findall(text)
    ] or [
        (rank, "DistributedDataParallel", None, f"{count} parameters")
        for rank, count in _PARAMETER_COUNT.findall(text)
    ]
    return tuple(
        Fingerprint(group_rank, op, seq, printable(arguments, 250))
        for rank, op, seq, arguments in calls[:2]
        if (group_rank := as_rank(rank)) is not None
    )


def _listed_ranks(ranks: str) -> list[int]:
    numbers = map(as_rank, re.findall(r"\d+", ranks))
    return [rank for rank in numbers if rank is not None]
