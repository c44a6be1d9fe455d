"""nccl-triage's pulse: a thread in each rank, which shows a watcher whether the rank still moves.

Each second it writes the sequence number of each process group to `NAME.pulse`. When the watcher
makes `NAME.request`, it writes the Flight Recorder dump to `NAME.dump`. triage/node/watch reads
them. The time of the file `first-collective-*` shows how long the job took to start up.

It never imports torch, and starts only when the job makes its default process group.

It runs in any Python from 3.9 on. No error of its own may reach the job, or be printed.
"""

# Nothing more is imported here, since every Python program of a job loads this.
import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BEAT_S = 1.0
_LOOKS_FOR_A_REQUEST_IN_A_BEAT = 2
_LONGEST_EXIT_DELAY_S = 3
_MOST_MEMBERS_LISTED = 512
_C10D = "torch.distributed.distributed_c10d"
_PR_SET_PTRACER = 0x59616D61


def install(folder: str) -> None:
    """Arrange for the pulse to start if this process ever becomes a rank."""
    sys.meta_path.insert(0, _ImportWatcher(folder))
    if reader := os.environ.get("NCCL_TRIAGE_PULSE_READER"):
        _allow_reading_by(int(reader))


def _allow_reading_by(reader: int) -> None:
    """Let that process and its children read our stacks, where Yama allows only our parents to.

    This is done at Python's start, so that a library with a wider need, such as MPI, comes after.
    """
    import ctypes

    prctl = ctypes.CDLL(None).prctl

    def allow() -> None:
        prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (reader, 0, 0, 0)))

    allow()
    os.register_at_fork(after_in_child=allow)  # A DataLoader's workers do not inherit it.


class _ImportWatcher:
    """An import finder that finds nothing, but notices when torch.distributed has loaded."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        c10d = sys.modules.get(_C10D)
        set_default_group = getattr(c10d, "_update_default_pg", None)
        if set_default_group is None or self not in sys.meta_path:
            return
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

        def set_and_start(group: object) -> None:
            set_default_group(group)
            try:
                if group is not None:
                    _Pulse.follow(self._folder, c10d)
            except Exception:
                pass

        vars(c10d)["_update_default_pg"] = set_and_start


class _Pulse:
    _current: "_Pulse | None" = None

    @classmethod
    def follow(cls, folder: str, c10d: "Any") -> None:
        """Follow the world that this process has just joined. It may have been in one before."""
        identity = _identity(c10d)
        if cls._current and cls._current._pid == os.getpid():
            cls._current._identity = identity
        else:
            cls._current = cls(folder, c10d, identity)
            cls._current._start()

    def __init__(self, folder: str, c10d: "Any", identity: "dict[str, object]") -> None:
        import json

        self._to_json = json.dumps
        self._c10d = c10d
        self._identity = identity
        self._pid = os.getpid()
        self._path = os.path.join(folder, f"{self._pid}-{os.urandom(4).hex()}")
        # Each group's sequence number, and when that last changed.
        self._groups: "dict[str, tuple[int, float]]" = {}
        self._in_torch = _thread.allocate_lock()
        self._is_exiting = False

    def _start(self) -> None:
        import atexit
        import signal

        atexit.register(self._keep_out_of_torch)
        # The thread inherits this mask, so that no signal for the job is ever given to it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(self._run, ())  # `threading` does not list it.
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _keep_out_of_torch(self) -> None:
        """A thread that is inside torch's C++ while Python shuts down would abort the process."""
        if os.getpid() == self._pid:
            self._is_exiting = True
            self._in_torch.acquire(timeout=_LONGEST_EXIT_DELAY_S)

    def _run(self) -> None:
        look = 0
        while not self._is_exiting:
            try:
                if look % _LOOKS_FOR_A_REQUEST_IN_A_BEAT == 0:
                    self._beat()
                for asker in ("", "inspect."):  # `inspect` must not take the watcher's files.
                    if os.path.exists(f"{self._path}.{asker}request"):
                        os.unlink(f"{self._path}.{asker}request")
                        self._write(f"{asker}dump", self._dump())
            except Exception:
                pass  # Such as a full disk, or a torch that lacks a call.
            look += 1
            time.sleep(BEAT_S / _LOOKS_FOR_A_REQUEST_IN_A_BEAT)

    def _beat(self) -> None:
        with self._in_torch:
            numbers = _sequence_numbers(self._c10d)
        now = time.monotonic()
        groups = {}
        for name, number in numbers.items():
            number_before, moved_at = self._groups.get(name, (None, now))
            groups[name] = (number, moved_at if number == number_before else now)
        had_begun = any(number for number, _ in self._groups.values())
        self._groups = groups
        if any(numbers.values()) and not had_begun:
            self._mark_first_collective()
        beat = {"thread_id": _thread.get_native_id(), "at": now, "groups": groups}
        beat["members"] = _members_of_cpu_groups(self._c10d)
        self._write("pulse", self._to_json({**self._identity, **beat}).encode())

    def _mark_first_collective(self) -> None:
        """Leave one file for all ranks here. A restarted container has a new process 1."""
        try:
            container = _started_tick("1")
        except OSError:
            container = 0
        mark = os.path.join(os.path.dirname(self._path), f"first-collective-{container}")
        try:
            os.close(os.open(mark, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
        except OSError:
            pass  # Another rank was first.

    def _dump(self) -> bytes:
        torch = sys.modules["torch"]
        calls = torch._C._distributed_c10d
        uses_nccl = any("nccl" in text for text in self._c10d._world.pg_backend_config.values())
        is_on_gpu = uses_nccl and torch.cuda.is_initialized()
        dump = calls._dump_nccl_trace if is_on_gpu else calls._dump_fr_trace
        # To name a dump's frames, torch would import its whole compiler, in this thread.
        lazy_modules = vars(torch).get("_lazy_modules")
        with self._in_torch:
            try:
                if lazy_modules is not None:
                    vars(torch)["_lazy_modules"] = _HiddenFromThisThread(lazy_modules)
                return bytes(dump())
            finally:
                if lazy_modules is not None:
                    vars(torch)["_lazy_modules"] = lazy_modules

    def _write(self, suffix: str, data: bytes) -> None:
        draft = f"{self._path}.partial"
        try:
            with open(draft, "wb") as file:
                file.write(data)
        except OSError:
            os.unlink(draft)  # On a full disk, the job may need that room.
            raise
        os.replace(draft, f"{self._path}.{suffix}")


class _HiddenFromThisThread(set[str]):
    """Names that the job's own threads still find."""

    def __init__(self, names: "set[str]") -> None:
        super().__init__(names)
        self._thread = _thread.get_ident()

    def __contains__(self, name: object) -> bool:
        return _thread.get_ident() != self._thread and super().__contains__(name)


def _identity(c10d: "Any") -> "dict[str, object]":
    """Say which rank of which world this is, and which process."""
    return {
        "format_version": 1,
        "rank": c10d.get_rank(),
        "world_size": c10d.get_world_size(),
        "store": _store_name(c10d),
        "wait": os.environ.get("NCCL_TRIAGE_WAIT_S", "")[:20],
        "pid": os.getpid(),
        "started_tick": _started_tick("self"),
    }


def _started_tick(pid: str) -> int:
    with open(f"/proc/{pid}/stat", "rb") as stat:
        return int(stat.read().rpartition(b")")[2].split()[19])


def _store_name(c10d: "Any") -> str:
    """Return the port or the file that the ranks met at. They may differ on the host's name."""
    try:
        store = c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        return str(store.port if hasattr(store, "port") else store.path)[-60:]
    except Exception:
        return os.environ.get("MASTER_PORT", "")[:60]


def _sequence_numbers(c10d: "Any") -> "dict[str, int]":
    """Count each group's operations. `pg_status` would say more, but torch does not lock it."""
    numbers = {}
    for group, name in list(c10d._world.pg_names.items()):
        try:
            backends = [group._get_backend(device) for device in group._device_types]
            numbers[name] = sum(backend._get_sequence_number_for_group() for backend in backends)
        except Exception:
            pass  # Only some backends count.
    return numbers


def _members_of_cpu_groups(c10d: "Any") -> "dict[str, list[int]]":
    """List what Gloo's dump leaves out. Without it, a rank that has not come yet is no member."""
    members = {}
    try:
        world = c10d._world
        for group, ranks in list(world.pg_group_ranks.items()):
            if "nccl" not in world.pg_backend_config[group] and len(ranks) <= _MOST_MEMBERS_LISTED:
                members[world.pg_names[group]] = list(ranks)
    except Exception:
        pass
    return members
