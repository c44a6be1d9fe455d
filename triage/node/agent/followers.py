"""Follow the kernel log from a cursor, and yield the lines that may be events.

One follower is for /dev/kmsg, and one for a file that a syslog daemon writes. Each moves the cursor
past what it has yielded, and deals with the reboots and rotations of its kind of log.
"""

import hashlib
import logging
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from triage.node.agent.cursor import Cursor
from triage.node.host import kmsg
from triage.readers.kernel_log.reader import Record, may_be_event, record_of

_KNOWN_LINES_KEPT = 2000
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
        if _note_reboot(cursor):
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
        earlier_boot_id = cursor.boot_id
        has_rebooted = cursor.boot_id != kmsg.boot_id()
        if status.st_ino == cursor.inode and status.st_size == cursor.position:
            _note_reboot(cursor)
            return
        texts = self._read_on(cursor, status)
        _note_reboot(cursor)
        # The file outlives a reboot. Only what follows the kernel's last banner is of this boot.
        banners = [index for index, (_, text) in enumerate(texts) if _is_banner(text)]
        boot_starts_at = max(banners, default=len(texts)) if has_rebooted else 0
        written_at = min(max(status.st_mtime, cursor.read_at), time.time())
        booted_at = min(max(kmsg.time_of(0), cursor.read_at), written_at)
        for index, (offset, text) in enumerate(texts):
            record = record_of(offset, text)
            if index < boot_starts_at:
                yield Line(record, earlier_boot_id, cursor.read_at, written_at)
            else:
                yield Line(record, cursor.boot_id, booted_at, written_at)

    def _read_on(self, cursor: Cursor, status: os.stat_result) -> list[tuple[int, str]]:
        """Return the new lines of interest with their offsets, and move the cursor past them."""
        is_same_file = status.st_ino == cursor.inode and status.st_size >= cursor.position
        if is_same_file:
            texts, end = _read(self._source, cursor.position)
            present = cursor.known_lines + [_digest(text) for _, text in texts]
        else:
            # It was rotated, or an editor has replaced it, and then its old lines are still there.
            fresh, end = _read(self._source, 0)
            known = set(cursor.known_lines)
            texts = self._rest_of_rotated(cursor)
            seen = known | {_digest(text) for _, text in texts}
            texts += [(offset, text) for offset, text in fresh if _digest(text) not in seen]
            present = [_digest(text) for _, text in fresh]
        cursor.inode = status.st_ino
        cursor.position = end
        cursor.known_lines = list(dict.fromkeys(present))[-_KNOWN_LINES_KEPT:]
        return texts

    def _rest_of_rotated(self, cursor: Cursor) -> list[tuple[int, str]]:
        """Return what was written to the last file, if it is still there under another name."""
        for path in self._source.parent.iterdir():
            is_sibling = path.name.startswith(self._source.name) and path != self._source
            if is_sibling and path.lstat().st_ino == cursor.inode and path.suffix != ".gz":
                kmsg.stat_if_trusted(path)
                return _read(path, cursor.position)[0]
        return []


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


def _note_reboot(cursor: Cursor) -> bool:
    """Return whether the node has rebooted, and if so move the cursor to this boot."""
    boot_id = kmsg.boot_id()
    if boot_id == cursor.boot_id:
        return False
    cursor.boot_id = boot_id
    cursor.xids_seen.clear()
    return True


def _is_banner(text: str) -> bool:
    return record_of(0, text).message.startswith(_BOOT_BANNER)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
