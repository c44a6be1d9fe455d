"""Pass the job's output on unchanged, and keep its last part for the verdict."""

import contextlib
import errno
import os
import pty
import select
import termios
import tty
from dataclasses import dataclass
from pathlib import Path

KEPT_BYTES = 16 << 20  # At least this much of the end is kept, and at most twice as much.
EARLIER_SUFFIX = ".earlier"
LOG_NAMES = {1: "stdout.log", 2: "stderr.log"}


@dataclass
class Channel:
    """What stands in for the job's standard output, its standard error, or both."""

    descriptors: list[int]  # Those that it replaces. Its bytes go to the first of ours.
    our_end: int
    jobs_end: int

    @classmethod
    def open(cls, descriptors: list[int]) -> "Channel":
        """A job whose output goes to a terminal must still see one, or it would buffer it."""
        if not os.isatty(descriptors[0]):
            return cls(descriptors, *os.pipe())
        channel = cls(descriptors, *pty.openpty())
        tty.setraw(channel.jobs_end)  # The real terminal does the translating.
        channel.copy_window_size()
        return channel

    def copy_window_size(self) -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetwinsize(self.our_end, termios.tcgetwinsize(self.descriptors[0]))

    def has_a_writer(self) -> bool:
        """Return whether any process still has the job's end open."""
        poll = select.poll()
        poll.register(self.our_end, select.POLLHUP)
        return not poll.poll(0)

    def relay(self, scratch: Path) -> int:
        """Copy until the job closes its end, or our reader closes theirs. A helper runs this."""
        log = _Log(scratch / LOG_NAMES[self.descriptors[0]])
        with contextlib.suppress(BrokenPipeError):
            while data := self._read():
                log.add(data)
                _write_all(self.descriptors[0], data)
        return 0

    def _read(self) -> bytes:
        try:
            return os.read(self.our_end, 1 << 16)
        except OSError as error:
            if error.errno == errno.EIO:  # This is how a terminal says that it has been closed.
                return b""
            raise


def open_channels() -> list[Channel]:
    """Where both streams go to one place, one channel keeps their order."""
    _reserve_closed_streams()
    streams = [descriptor for descriptor in (1, 2) if os.get_inheritable(descriptor)]
    if len(streams) == 2 and os.path.sameopenfile(*streams):
        return [Channel.open(streams)]
    return [Channel.open([descriptor]) for descriptor in streams]


def _reserve_closed_streams() -> None:
    """Keep our own files off the numbers 0 to 2. The job does not inherit these stand-ins."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except BrokenPipeError:
            raise
        except OSError:
            return  # The disk is full, or the terminal is gone. The job need not suffer from it.


class _Log:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, data: bytes) -> None:
        with contextlib.suppress(OSError), open(self._path, "ab") as file:
            file.write(data)
            if file.tell() >= KEPT_BYTES:
                self._path.replace(f"{self._path}{EARLIER_SUFFIX}")
