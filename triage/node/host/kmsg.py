"""Read the kernel log from a position on, in /dev/kmsg or a file that root writes.

The Slurm hooks import this on every job, so it uses only the standard library.
"""

import os
import stat
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from triage.model.facts.host import KernelEvent


class Untrusted(OSError):
    """A user could forge a fault in this log."""


class LogPosition(NamedTuple):
    """A place in the kernel log. It involves no clock, so no clock can make it wrong.

    Job folders and agents store it as a JSON array, so the order of its fields must never change.
    """

    inode: int
    position: int  # For /dev/kmsg, the next record's sequence number. For a file, its size.


def boot_id() -> str:
    """Return the id that Linux draws anew at each boot, or an empty string if there is none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def end_of_log(source: Path) -> LogPosition:
    """Return the position at which the kernel's next record will stand."""
    status = stat_if_trusted(source)
    if stat.S_ISREG(status.st_mode):
        return LogPosition(status.st_ino, status.st_size)
    last_sequence_number = max((number for number, _ in _records(source)), default=-1)
    return LogPosition(0, last_sequence_number + 1)


def position_at(device: Path, moment: float) -> LogPosition:
    """Return the position of the first record of /dev/kmsg from this time on."""
    position = 0
    for number, record in _records(device):
        uptime_us = int(record.split(b",", 3)[2])
        if time_of(uptime_us / 1e6) >= moment:
            return LogPosition(0, number)
        position = number + 1
    return LogPosition(0, position)


def time_of(uptime_s: float) -> float:
    """Turn a time on the kernel's clock, which starts at the boot, into seconds since 1970."""
    return time.time() - time.monotonic() + uptime_s


def require_readable(source: Path) -> None:
    """Raise OSError if the log cannot be read, or cannot be trusted."""
    stat_if_trusted(source)
    os.close(open_device(source))


def first_line(record: bytes) -> str:
    """A record of /dev/kmsg has its message on the first line, and attributes on the others."""
    return record.decode(errors="replace").partition("\n")[0]


def events_since(source: Path, start: LogPosition, name: str) -> list[KernelEvent]:
    """Return the events that were logged from `start` on. Reports show `name` as their source.

    Raises OSError if the log cannot be read, or cannot be trusted.
    """
    status = stat_if_trusted(source)
    if stat.S_ISREG(status.st_mode):
        was_replaced = status.st_ino != start.inode or status.st_size < start.position
        if was_replaced and status.st_size:
            # An editor replaces the file too, and then its old lines would pass for new.
            raise OSError("it was replaced while the job ran, so its lines cannot be dated")
        records = lines_from(source, start.position)
    else:
        records = (record for record in _records(source) if record[0] >= start.position)
    first = next(records, None)
    if first is None:
        return []
    # The parser is slow to import, and during most jobs the kernel logs nothing.
    from triage.readers.kernel_log import reader

    lines = ((position, first_line(record)) for position, record in chain([first], records))
    candidates = ((position, line) for position, line in lines if reader.may_be_event(line))
    return reader.events(candidates, name)


def stat_if_trusted(source: Path) -> os.stat_result:
    """Return the source's status, or raise Untrusted."""
    status = source.stat()
    if stat.S_ISREG(status.st_mode):
        if status.st_mode & stat.S_IWOTH:
            raise Untrusted("any user can write to it")
    elif not stat.S_ISCHR(status.st_mode):
        raise Untrusted("it is neither a regular file nor a device like /dev/kmsg")
    return status


def lines_from(source: Path, offset: int) -> Iterator[tuple[int, bytes]]:
    """Yield each line of a file from this offset on, with its own offset."""
    with open(source, "rb") as file:
        file.seek(offset)
        for line in file:
            yield offset, line
            offset += len(line)


def open_device(source: Path) -> int:
    return os.open(source, os.O_RDONLY | os.O_NONBLOCK)


def records_from(device: int) -> Iterator[tuple[int, bytes]]:
    """Yield each record that an open /dev/kmsg has not given yet, with its sequence number."""
    while True:
        try:
            record = os.read(device, 1 << 14)
        except BrokenPipeError:  # The ring buffer has overwritten the next record.
            continue
        except BlockingIOError:
            return
        fields = record.split(b",", 2)
        if len(fields) < 3 or not fields[1].isdigit():
            return
        yield int(fields[1]), record


def _records(source: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each record that /dev/kmsg still holds, with its sequence number."""
    device = open_device(source)
    try:
        yield from records_from(device)
    finally:
        os.close(device)
