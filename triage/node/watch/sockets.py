"""Count the bytes that have gone through a process's TCP sockets.

/proc/PID/io leaves out `send` and `recv`, so without this a slow upload would look like a hang. The
counts come from the kernel's sock_diag interface, as those of `ss --info` do. It shows only the
sockets of our own network namespace. A pod has its own, and there the interfaces' counters serve.
"""

import contextlib
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_ESTABLISHED = 1 << 1
_INET_DIAG_INFO = 2
_HEADER = struct.Struct("=IHHII")  # Length, type, flags, sequence number and port.
_REQUEST = struct.Struct("=BBBxI48x")  # Family, protocol, the attributes wanted, and states.
_SOCKET = struct.Struct("=68xI")  # An inet_diag_msg, which ends in the socket's inode.
_ATTRIBUTE = struct.Struct("=HH")  # Length and type.
_BYTES_IN_TCP_INFO = struct.Struct("=120xQQ")  # Those acknowledged, and those received.


def bytes_by_socket() -> dict[str, int]:
    """Return the bytes of each open connection, by the name that /proc/PID/fd gives it."""
    counts: dict[str, int] = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(OSError, struct.error):
            for message in _ask_kernel(family):
                [inode] = _SOCKET.unpack_from(message)
                counts[f"socket:[{inode}]"] = _bytes_in(message[_SOCKET.size :])
    return counts


def traffic_of(pids: Iterable[int], by_socket: dict[str, int]) -> dict[str, int]:
    """Return the counters that show these processes' traffic. Each counter only ever grows."""
    counters = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            namespace = os.readlink(f"/proc/{pid}/ns/net")
            if namespace != os.readlink("/proc/self/ns/net"):
                counters[namespace] = _bytes_of_interfaces(pid)
                continue
            for name in open_files(pid):
                if name in by_socket:
                    counters[name] = by_socket[name]
    return counters


def open_files(pid: int) -> Iterator[str]:
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            yield os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _bytes_of_interfaces(pid: int) -> int:
    rows = Path(f"/proc/{pid}/net/dev").read_text(errors="replace").splitlines()[2:]
    columns = (row.rpartition(":")[2].split() for row in rows)
    return sum(int(numbers[0]) + int(numbers[8]) for numbers in columns)  # Received, and sent.


def _ask_kernel(family: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _ESTABLISHED)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        while answer := kernel.recv(1 << 16):
            while answer:
                length, kind, *_ = _HEADER.unpack_from(answer)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return  # The list's end, or an error.
                yield answer[_HEADER.size : length]
                answer = answer[_aligned(length) :]


def _bytes_in(attributes: bytes) -> int:
    while attributes:
        length, kind = _ATTRIBUTE.unpack_from(attributes)
        if kind == _INET_DIAG_INFO:
            return sum(_BYTES_IN_TCP_INFO.unpack_from(attributes, _ATTRIBUTE.size))
        attributes = attributes[_aligned(length) :]
    return 0


def _aligned(length: int) -> int:
    return (length + 3) & ~3
