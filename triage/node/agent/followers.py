"""Follow the kernel log from a cursor, and yield the lines that may be events.

One follower is for /dev/kmsg, and one for a file that a syslog daemon writes. Each moves the cursor
past what it has yielded, and deals with the reboots and rotations of its kind of log.
"""

import contextlib
import glob
import hashlib
import logging
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from triage.node.agent.cursor import Cursor
from triage.node.host import kmsg
from triage.readers.kernel_log.reader import Record, may_be_event, record_of

_KNOWN_LINES_KEPT = 2000
_TAIL_BYTES = 1024
_BOOT_BANNER = "Linux version "

log = logging.getLogger(__name__)


class Line(NamedTuple):
    record: Record
    boot_id: str  # Of the boot in which it was logged.
    logged_after: float
    logged_before: float


class Follower(Protocol):
    def new_lines(self, cursor: Cursor) -> Iterator[Line]:
        """Raises OSError if the log cannot be read, or cannot be trusted."""


def follower_for(source: Path) -> Follower:
    is_file = stat.S_ISREG(kmsg.stat_if_trusted(source).st_mode)
    return FileFollower(source) if is_file else DeviceFollower(source)


class DeviceFollower:
    """It keeps the device open, since each opening would start at the oldest record again."""

    def __init__(self, source: Path) -> None:
        self._device = kmsg.open_device(source)

    def new_lines(self, cursor: Cursor) -> Iterator[Line]:
        if cursor.boot_id != kmsg.boot_id():
            _begin_boot(cursor)
            cursor.position = 0
        for number, data in kmsg.records_from(self._device):
            if number < cursor.position:
                continue
            if 0 < cursor.position < number:
                lost = number - cursor.position
                log.warning("the kernel overwrote %d records before they were read", lost)
            cursor.position = number + 1
            text = kmsg.first_line(data)
            if may_be_event(text):
                record = record_of(number, text)
                # The kernel's clock drifts, so this is only trusted within the time since the last
                # reading.
                now = time.time()
                at = min(max(kmsg.time_of(record.uptime_s), cursor.read_at), now)
                yield Line(record, cursor.boot_id, at, at)


class FileFollower:
    """A file's lines need have no dates. Each is from between the last reading and this one."""

    def __init__(self, source: Path) -> None:
        self._source = source

    def new_lines(self, cursor: Cursor) -> Iterator[Line]:
        status = kmsg.stat_if_trusted(self._source)
        texts = self._read_on(cursor)
        cursor.inode = status.st_ino
        after = cursor.read_at
        before = min(max(status.st_mtime, after), time.time())
        if cursor.boot_id != kmsg.boot_id():
            # The file outlives a reboot. Only what follows the last banner is of this boot.
            banners = [index for index, (_, text) in enumerate(texts) if _is_banner(text)]
            boot_starts_at = max(banners, default=len(texts))
            for offset, text in texts[:boot_starts_at]:
                yield Line(record_of(offset, text), cursor.boot_id, after, before)
            _begin_boot(cursor)
            texts = texts[boot_starts_at:]
            after = min(max(kmsg.time_of(0), after), before)
        for offset, text in texts:
            yield Line(record_of(offset, text), cursor.boot_id, after, before)

    def _read_on(self, cursor: Cursor) -> list[tuple[int, str]]:
        """Return the new lines of interest with their offsets, and move the cursor past them."""
        if cursor.position and _tail_digest(self._source, cursor.position) == cursor.tail:
            texts, end = _read(self._source, cursor.position)
            present = cursor.known_lines + [_digest(text) for _, text in texts]
        else:
            # It was empty, or it was rotated. Or it was edited, and its old lines are still there.
            texts = self._rest_of_rotated(cursor)
            known = {*cursor.known_lines, *(_digest(text) for _, text in texts)}
            fresh, end = _read(self._source, 0)
            texts += [(offset, text) for offset, text in fresh if _digest(text) not in known]
            present = [_digest(text) for _, text in fresh]
        cursor.position = end
        cursor.tail = _tail_digest(self._source, end)
        cursor.known_lines = present[-_KNOWN_LINES_KEPT:]
        return texts

    def _rest_of_rotated(self, cursor: Cursor) -> list[tuple[int, str]]:
        """Return the last file's unread lines, if it was renamed or copied, and not compressed."""
        if not cursor.position and cursor.inode in (0, self._source.stat().st_ino):
            return []
        for path in self._source.parent.glob(f"{glob.escape(self._source.name)}?*"):
            with contextlib.suppress(OSError):
                status = kmsg.stat_if_trusted(path)
                # Any file begins as an empty one does, so only its inode can identify that.
                may_be_it = cursor.position > 0 or status.st_ino == cursor.inode
                if may_be_it and _tail_digest(path, cursor.position) == cursor.tail:
                    return _read(path, cursor.position)[0]
        return []


def _tail_digest(path: Path, position: int) -> str:
    """Identify a file by what it holds before a position. Its inode and its size can deceive."""
    with open(path, "rb") as file:
        start = file.seek(max(position - _TAIL_BYTES, 0))
        return _digest(file.read(position - start).decode(errors="replace"))


def _read(path: Path, start: int) -> tuple[list[tuple[int, str]], int]:
    """Return the lines of interest from this offset on, and where the last whole line ends."""
    texts = []
    end = start
    for offset, data in kmsg.lines_from(path, start):
        if not data.endswith(b"\n"):
            break  # Its writer is not done with it.
        end = offset + len(data)
        text = kmsg.first_line(data)
        if may_be_event(text) or _BOOT_BANNER in text:
            texts.append((offset, text))
    return texts, end


def _begin_boot(cursor: Cursor) -> None:
    cursor.boot_id = kmsg.boot_id()
    cursor.xids_seen.clear()


def _is_banner(text: str) -> bool:
    return record_of(0, text).message.startswith(_BOOT_BANNER)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
