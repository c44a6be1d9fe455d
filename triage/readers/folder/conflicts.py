"""Find the logs that cannot be of one attempt by what they say, whatever they are called.

A rank fails first in only one way, and a node's launcher reports that only once. Two files that
disagree on either are of different runs. Their names then show which other files go with each.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import PurePath

from triage.model.facts.log import ENDINGS, LogLine
from triage.model.facts.log_time import chronological, latest, seconds_between

Files = list[str]
# What a file says happened first to a rank or a node, by its subject, such as ("rank", 3).
Account = dict[Hashable, LogLine]

# A watchdog repeats its timeout a few minutes later, and a paste may hold only the repeat.
_REPEATS_WITHIN_S = 3600
_TIMES_OUT_TOGETHER_S = 120
_MOST_NUMBERS_IN_A_NAME = 8
_MOST_FOLDERS_DEEP = 8
_OLDER_COPY = re.compile(r"(?<![a-z])(?:prev(?:ious)?|old|bak)(?![a-z])|\.(?:log|out|err)\.\d$")


def attempts_among(files: Files, lines: Mapping[str, list[LogLine]]) -> list[Files]:
    """Return the files by their attempt, with the oldest first, or nothing if they all agree."""
    accounts = {file: _account(lines.get(file, [])) for file in files}
    if _joined(accounts.values()) is not None:
        return []
    groupings = (_groups(files, key) for key in _KEYS)
    sound = [groups for groups in groupings if _each_agrees(groups, accounts, files)]
    attempts: list[Files] = []
    so_far: Account = {}
    for group in _oldest_first(min(sound, key=len), lines):
        own = _joined(accounts[file] for file in group) or {}
        if not attempts or _disagree(so_far, own):
            attempts.append([])
            so_far = {}
        attempts[-1] += group
        so_far.update(own)
    return attempts


def _account(lines: list[LogLine]) -> Account:
    account: Account = {}
    local_ranks = {line.pid: line.local_rank for line in lines if line.local_rank is not None}
    for line in lines:
        if line.rank is None:
            continue
        if line.kind == "timeout" or (line.kind == "exception" and not line.may_be_caught):
            account.setdefault(("rank", line.rank), line)
        elif line.kind in ENDINGS and line.pid:
            account.setdefault(("ending", line.rank), line)
            if (local_rank := local_ranks.get(line.pid)) is not None:
                account.setdefault(("node", line.rank - local_rank), line)
    return account


def _joined(accounts: Iterable[Account]) -> Account | None:
    """Return one account of them all, or None if they disagree."""
    whole: Account = {}
    for account in accounts:
        if _disagree(whole, account):
            return None
        whole.update(account)
    return whole


def _disagree(first: Account, second: Account) -> bool:
    return any(_differ(first[subject], second[subject]) for subject in second if subject in first)


def _differ(first: LogLine, second: LogLine) -> bool:
    if first.kind in ENDINGS:
        return first.pid != second.pid
    if first.kind != second.kind:
        return True
    if first.kind == "exception":
        return first.text != second.text
    is_other_work = bool(first.work and second.work) and first.work != second.work
    if first.at is None or second.at is None:
        return is_other_work
    limit_s = _TIMES_OUT_TOGETHER_S if is_other_work else _REPEATS_WITHIN_S
    return abs(seconds_between(first.at, second.at)) >= limit_s


def _keys() -> Iterator[Callable[[str], Hashable]]:
    """Yield the parts of a path that may stand for its run. The last is the whole path."""

    def folder(depth: int) -> Callable[[str], Hashable]:
        return lambda file: PurePath(file).parent.parts[:depth]

    def number(index: int) -> Callable[[str], Hashable]:
        return lambda file: tuple(re.findall(r"\d+", file)[index:][:1]) or None

    yield lambda file: _OLDER_COPY.search(file) is not None
    yield from map(folder, range(1, _MOST_FOLDERS_DEEP))
    yield from map(number, range(_MOST_NUMBERS_IN_A_NAME))
    yield number(-1)
    yield lambda file: PurePath(file).with_suffix("")
    yield lambda file: file


_KEYS = list(_keys())


def _groups(files: Files, key: Callable[[str], Hashable]) -> list[Files]:
    groups: dict[Hashable, Files] = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    groups.pop(None, None)
    return list(groups.values())


def _each_agrees(groups: list[Files], accounts: dict[str, Account], files: Files) -> bool:
    """A file may belong to no group only if it shows no rank's failure."""
    left_out = set(files).difference(*groups)
    if any(accounts[file] for file in left_out):
        return False
    return all(_joined(accounts[file] for file in group) is not None for group in groups)


def _oldest_first(groups: list[Files], lines: Mapping[str, list[LogLine]]) -> list[Files]:
    """Go by the lines' own times if every group has some, and otherwise by the names."""

    def last_time(group: Files) -> int | None:
        return latest(line.at for file in group for line in lines.get(file, []))

    def by_name(group: Files) -> tuple[bool, list[int], str]:
        name = group[0]
        return not _OLDER_COPY.search(name), list(map(int, re.findall(r"\d+", name))), name

    groups = sorted(groups, key=by_name)
    if None in map(last_time, groups):
        return groups
    return sorted(groups, key=lambda group: chronological(last_time(group)))
