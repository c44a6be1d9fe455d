"""Find the job that a pid stands for, and whose it is."""

import contextlib
import os
import pwd
import re
import socket
from functools import partial
from pathlib import Path

import psutil

from triage.model.rank_samples import NodeSamples
from triage.node.inspection.as_owner import sample_as
from triage.node.watch.find_ranks import FoundRank
from triage.node.watch.process_facts import ProcessFacts, read_without_blocking
from triage.node.watch.processes import UNREADABLE, ProcessTree
from triage.util.errors import TriageError
from triage.util.sandbox import User


def sample_under(pid: int, seconds: int) -> NodeSamples:
    """Sample the ranks under a process. If it is a rank itself, its peers are sampled with it."""
    tree = ProcessTree()
    try:
        given = read_without_blocking(pid)
    except UNREADABLE as error:
        raise TriageError(f"there is no process {pid} here, or it is hidden from you") from error
    below = {pid, *(process.pid for process in tree.descendants(pid))} - {os.getpid()}
    owner = _owner_of(_pythons(below), pid)
    if os.geteuid() not in (0, owner.uid):
        raise TriageError(
            f"the system forbids reading the processes under {pid}, which are those of "
            f"{_name_of(owner.uid)}. Run this as that user, or with sudo"
        )
    family = _pythons(below | (_parent_and_siblings(given) if given.is_python else set()))
    pids = [process.pid for process, user in family if user.uid == owner.uid]
    user = owner if os.geteuid() != owner.uid else None
    samples = sample_as(user, _host_name(), pids, seconds, partial(_chosen, pid=pid, below=below))
    if not samples.ranks:
        why = f": {samples.gaps[0].why}" if samples.gaps else ""
        raise TriageError(f"no Python process of a job could be sampled under {pid}{why}")
    return samples


def _chosen(found: list[FoundRank], pid: int, below: set[int]) -> list[FoundRank]:
    worlds = {rank.world for rank in found if rank.pid == pid}
    return [rank for rank in found if rank.pid in below or rank.world in worlds]


def _parent_and_siblings(process: ProcessFacts) -> set[int]:
    with contextlib.suppress(*UNREADABLE, IndexError):
        parent = psutil.Process(process.ancestors[0])
        return {parent.pid, *(child.pid for child in parent.children())} - {os.getpid()}
    return set()


def _pythons(pids: set[int]) -> list[tuple[ProcessFacts, User]]:
    found = []
    for pid in sorted(pids):
        with contextlib.suppress(*UNREADABLE):
            if (process := read_without_blocking(pid)).is_python:
                found.append((process, _user_of(pid)))
    return found


def _user_of(pid: int) -> User:
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    ids = dict(re.findall(r"^(Uid|Gid|Groups):(.*)", status, re.MULTILINE))
    uid, gid = (int(ids[name].split()[0]) for name in ("Uid", "Gid"))
    return User(uid, gid, tuple(map(int, ids["Groups"].split())))


def _owner_of(pythons: list[tuple[ProcessFacts, User]], pid: int) -> User:
    if not pythons:
        raise TriageError(f"process {pid} is not Python, and has no Python process under it")
    users = [user for process, user in pythons if process.has_process_group]
    users = users or [user for _, user in pythons]
    uids = sorted({user.uid for user in users})
    if len(uids) > 1:
        names = ", ".join(map(_name_of, uids[:5]))
        raise TriageError(f"several users have processes under {pid} ({names}); give one job's pid")
    return users[0]


def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def _host_name() -> str:
    return re.sub(r"[^\w-]|^-", "_", socket.gethostname().partition(".")[0], flags=re.ASCII) or "_"
