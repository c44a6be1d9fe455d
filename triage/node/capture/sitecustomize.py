"""nccl-triage: save a rank's stacks and Flight Recorder dump when it raises or is terminated.

To switch it off, set NCCL_TRIAGE_CAPTURE=0. It runs in any Python from 3.9 on, and does nothing
until torch has made its default process group.

A rank may be stuck in C code, even with the GIL, so faulthandler takes the SIGTERM. It writes the
stack to a helper process (this file again), which saves it and wakes a thread of the rank. That
adds the other threads, writes the dump and lets the signal take its course. If it cannot in time,
the helper does. Meanwhile the main thread is held, or it would see its workers and peers die.
"""

# Nothing more is imported here, since every Python program of a job loads this.
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    _Stack = list[tuple[str, str, int]]

LIMIT_S = 3
_ECHO_S = 10  # what follows a signal or an exception so soon is its after-effect
_C10D = "torch.distributed.distributed_c10d"
_STACK = "Stack (most recent call first):"


class _Watcher:
    """An import finder that finds nothing, but patches torch.distributed once it has loaded.

    The patch starts the capture when the job makes its default process group.
    """

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pip" and __name__ == "usercustomize":
            os.environ.pop("PYTHONUSERBASE", None)  # `pip install --user` goes where it would have
        c10d = sys.modules.get(_C10D)
        set_group = getattr(c10d, "_update_default_pg", None)
        if set_group is None or self not in sys.meta_path:
            return
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

        def update(group: object) -> None:
            set_group(group)
            try:
                if group is not None:
                    _Rank.begin(self.prefix, group)
            except Exception:
                pass  # the job matters more

        vars(c10d)["_update_default_pg"] = update


class _Hold(int):
    """The Python handler for a SIGTERM that the job does not handle: it holds the main thread.

    Its value is 0, so `signal.getsignal` shows it to the job as SIG_DFL.
    """

    def __call__(self, _number: int, _frame: object) -> None:
        # The job's handler of another signal may raise at any call, so each call is in the retry.
        rank = _Rank.current
        try:
            while rank and not rank.was_held:
                try:
                    rank.hold()
                except BaseException:
                    pass
        finally:
            if rank:
                rank.die()


class _Rank:
    """The capture's state in one rank: its signal handling, its thread and its helper process."""

    current: "_Rank | None" = None

    @classmethod
    def begin(cls, prefix: str, group: object) -> None:
        """Start the capture in this process, unless it has already started."""
        c10d = sys.modules[_C10D]
        if cls.current is None or cls.current.pid != os.getpid():
            cls.current = cls(prefix, c10d.get_rank())
        cls.current.on_gpu = "nccl" in str(c10d.get_backend(group)).lower() or (
            "nccl" in str(c10d.get_backend_config(group))
            and sys.modules["torch"].cuda.is_available()
        )

    def __init__(self, prefix: str, rank: int) -> None:
        import _thread
        import atexit
        import ctypes
        import faulthandler
        import signal
        import threading
        import time

        self.pid, self.rank, self.path, self.on_gpu = os.getpid(), rank, f"{prefix}{rank}", False
        self.torchs = f"{os.environ.get('TORCH_FR_DUMP_TEMP_FILE', prefix)}{rank}"
        self.since, self.main = time.time(), threading.get_ident()
        self.dumped_at, self.libc = 0.0, ctypes.PyDLL(None)
        self.set_handler = sys.modules["_signal"].signal
        self.register, self.unregister = faulthandler.register, faulthandler.unregister
        self.register(signal.SIGRTMAX - 1, 2)
        self.faulthandler = self.action(signal.SIGRTMAX - 1)[0]  # the address of its C handler
        self.unregister(signal.SIGRTMAX - 1)
        # It has one place for each signal, and the job may have taken that.
        self.aside = self.action(signal.SIGTERM)[0] == self.faulthandler
        self.armed = self.stopped = self.fatal = False
        self.held_until, self.was_held = 0.0, False
        self.may_exit = threading.Event()
        stacks, to_helper = os.pipe()
        from_helper, wake = os.pipe()
        self.to_helper, self.from_helper = _moved_up(to_helper), _moved_up(from_helper)
        arguments = [__file__, self.path, *map(str, (self.pid, rank, self.since, self.on_main()))]
        actions = [(os.POSIX_SPAWN_DUP2, *ends) for ends in ((stacks, 0), (wake, 1))]
        quiet = (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)
        first = os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-S", *arguments],
            os.environ,
            file_actions=[*actions, quiet],
            setsigmask=[
                signal.SIGTERM,
                signal.SIGINT,
                signal.SIGHUP,
                signal.SIGUSR1,
                signal.SIGUSR2,
            ],
        )
        os.close(stacks)
        os.close(wake)
        os.waitpid(first, 0)  # it forks at once, so the job never has a child that it did not make
        # Python can run in this handler even while C code has the GIL, if it is on that thread.
        self.last_resort = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: self.die())
        if not self.action(signal.SIGRTMAX - 1)[0]:
            self.libc.signal(signal.SIGRTMAX - 1, self.last_resort)
        self.arm()
        self.follow_the_job()
        self.blocked_in: "set[int]" = set()
        os.register_at_fork(
            before=self.before_fork, after_in_parent=self.after_fork, after_in_child=self.after_fork
        )
        atexit.register(self.at_exit)
        _thread.start_new_thread(self.watch, ())  # `threading` does not list it

    def action(self, number: int) -> "tuple[int, bytes]":
        """Return the address of a signal's C handler, and its whole `struct sigaction`."""
        import ctypes

        found = ctypes.create_string_buffer(256)
        self.libc.sigaction(number, None, found)
        return int.from_bytes(found.raw[:8], sys.byteorder), found.raw

    def on_main(self) -> bool:
        import threading

        return threading.get_ident() == threading.main_thread().ident

    def tell(self, word: str) -> None:
        """Send the helper one of the words `fatal`, `handled`, `signal` and `exit`."""
        try:
            if not self.stopped:
                os.write(self.to_helper, f"\n{word}\n".encode())
        except OSError:
            pass  # the helper is gone, which `watch` is about to see

    def follow_the_job(self) -> None:
        """Wrap `signal.signal` and `faulthandler.register`, to follow the job's SIGTERM handler.

        We must act within the very call that changes the handler. From another thread it would be a
        race.
        """
        import faulthandler
        import signal

        module = sys.modules["_signal"]  # `signal.signal` looks here at each call

        def set_handler(number: int, handler: object) -> object:
            if number != signal.SIGTERM or self.stopped or not self.on_main():
                return self.set_handler(number, handler)
            self.disarm()
            try:
                return self.set_handler(number, handler)
            finally:
                self.arm()

        def giving_way(call: "Callable[..., object]") -> "Callable[..., object]":
            def give_way(*arguments: object, **named: object) -> object:
                if signal.SIGTERM in (*arguments[:1], named.get("signum")):
                    self.aside = True
                    self.disarm()
                return call(*arguments, **named)

            return give_way

        vars(module)["signal"] = set_handler
        vars(faulthandler).update(
            register=giving_way(self.register), unregister=giving_way(self.unregister)
        )

    def arm(self) -> None:
        """Install faulthandler ahead of the job's SIGTERM handler.

        A handler in C is left alone, since it may chain back to ours.
        """
        import signal

        address = self.action(signal.SIGTERM)[0]
        if (
            self.aside
            or self.stopped
            or (address and not callable(signal.getsignal(signal.SIGTERM)))
        ):
            return
        self.fatal = not address
        self.tell("fatal" if self.fatal else "handled")
        if self.fatal and self.on_main():
            self.set_handler(signal.SIGTERM, _Hold())
        self.armed = True
        # To walk other threads' frames without the GIL can crash the process.
        chain = bool(self.action(signal.SIGTERM)[0])
        self.register(signal.SIGTERM, self.to_helper, all_threads=False, chain=chain)
        signal.siginterrupt(signal.SIGTERM, True)  # as Python's own handlers do

    def disarm(self) -> None:
        """Remove faulthandler from SIGTERM, and leave the job's own handler in place."""
        import signal

        if self.armed:
            self.armed = False
            address, action = self.action(signal.SIGTERM)
            self.unregister(signal.SIGTERM)
            if address != self.faulthandler:  # that has just put an older handler over the job's
                self.libc.sigaction(signal.SIGTERM, action, None)
            elif self.fatal:
                self.libc.signal(signal.SIGTERM, None)

    def stop(self) -> None:
        """End the capture in this process. A forked child also closes its copies of the pipes."""
        if not self.stopped:
            self.stopped = True
            self.disarm()
            if os.getpid() == self.pid:
                self.may_exit.set()
            else:
                os.close(self.to_helper)
                os.close(self.from_helper)

    def before_fork(self) -> None:
        """Block SIGTERM across a fork.

        A child that is terminated at once would otherwise tell the helper, as if it were the rank.
        """
        import _thread
        import signal

        if signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
            self.blocked_in.add(_thread.get_ident())

    def after_fork(self) -> None:
        import _thread
        import signal

        if os.getpid() != self.pid:
            self.stop()
        if _thread.get_ident() in self.blocked_in:
            self.blocked_in.remove(_thread.get_ident())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def hold(self) -> None:
        """Keep the main thread here for LIMIT_S, counted from the first call."""
        signal, time = sys.modules["signal"], sys.modules["time"]
        self.held_until = self.held_until or time.monotonic() + LIMIT_S
        if (left_s := self.held_until - time.monotonic()) > 0:
            # A DataLoader's workers die of the same SIGTERM, and its handler raises for each.
            self.set_handler(signal.SIGCHLD, lambda *_: None)
            self.tell("signal")  # faulthandler is silent on a thread that Python does not know
            time.sleep(left_s)
        self.was_held = True

    def die(self) -> None:
        """End the process by SIGTERM, as it would have ended without the capture."""
        import signal

        self.stop()
        os.kill(os.getpid(), signal.SIGTERM)

    def watch(self) -> None:
        """Answer the helper, and save the stacks whenever torch has dumped. This is our thread."""
        import select
        import signal

        try:
            waiting, seen_at = select.poll(), self.since
            waiting.register(self.from_helper, select.POLLIN)
            while not self.stopped:
                if waiting.poll(500):
                    if not (word := os.read(self.from_helper, 1)):
                        break
                    self.answer(word)
                    continue
                if self.armed and self.fatal:
                    # A thread in a hung file system never takes the signal that waits for it.
                    # A change of mask makes this one look.
                    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
                    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                # NCCL's watchdog has dumped, and a SIGKILL may be next. A path of the user's
                # own is not polled, since it may be on shared storage.
                if (dumped_at := _changed_at(self.path)) > max(seen_at, self.dumped_at):
                    seen_at = dumped_at
                    self.save_stacks("timeout")
        except Exception:
            pass
        self.stop()

    def answer(self, word: bytes) -> None:
        """Handle one byte from the helper process.

        `f` is a fatal SIGTERM, `h` is a SIGTERM that the job handles, and `x` is a normal exit.
        """
        import signal

        if word != b"x" or _has_raised():
            self.save_stacks("raised" if _has_raised() else "terminated")
            self.dump()
        if word == b"f":
            self.die()
        elif word == b"x":
            self.may_exit.set()
        elif self.armed:
            signal.siginterrupt(signal.SIGTERM, True)  # faulthandler has just undone it

    def at_exit(self) -> None:
        """Save an uncaught exception's stack as Python exits.

        The request goes through the helper, so that a signal which led here is answered first.
        """
        import faulthandler

        if os.getpid() != self.pid:
            return
        try:
            with open(os.devnull, "w") as nowhere:
                if raised := _has_raised():
                    # With the exit code that the exception gives, should the dump never return.
                    faulthandler.dump_traceback_later(LIMIT_S, file=nowhere, exit=True)
                try:
                    self.tell("exit")
                    self.may_exit.wait(LIMIT_S + 0.5)
                finally:
                    if raised:
                        faulthandler.cancel_dump_traceback_later()
        except Exception:
            pass
        self.stop()

    def dump(self) -> None:
        """Write the Flight Recorder dump, unless torch has written one.

        An earlier dump of ours is replaced if the job has lived on since.
        """
        import time

        lazy, hidden = set[str](), set[str]()
        try:
            last_at = max(_changed_at(self.path), _changed_at(self.torchs))
            if last_at < self.since or last_at == self.dumped_at < time.time() - _ECHO_S:
                torch = sys.modules["torch"]
                c10d = torch._C._distributed_c10d
                # To name the frames it would import the whole compiler, which takes seconds.
                lazy = getattr(torch, "_lazy_modules", set())
                hidden = lazy & {"_inductor"}
                lazy -= hidden
                _write(self.path, (c10d._dump_nccl_trace if self.on_gpu else c10d._dump_fr_trace)())
                self.dumped_at = _changed_at(self.path)
        except Exception:
            pass  # such as a torch that has no Flight Recorder
        finally:
            lazy |= hidden

    def save_stacks(self, why: str) -> None:
        """Save every thread's stack, the main thread's first."""
        import traceback

        threads = {i: list(traceback.walk_stack(f)) for i, f in sys._current_frames().items()}
        if why == "raised":
            threads[self.main] = list(traceback.walk_tb(sys.last_traceback))[::-1]
        stacks = {
            thread: [(f.f_code.co_name, f.f_code.co_filename, line or 0) for f, line in frames]
            for thread, frames in threads.items()
        }
        main = stacks.pop(self.main, [])
        others = [stack for stack in stacks.values() if stack and stack[-1][1] != __file__]
        _save(self.path, self.rank, self.since, why, [main, *others[:31]])


def _moved_up(descriptor: int) -> int:
    """Move a descriptor to a high number, and return that number.

    A job may close every descriptor, and its next files would then reuse the low numbers.
    """
    import fcntl

    try:
        lowest = min(os.sysconf("SC_OPEN_MAX"), 1024) * 3 // 4
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)
    except OSError:
        return descriptor
    os.close(descriptor)
    return moved


def _has_raised() -> bool:
    return isinstance(getattr(sys, "last_value", None), Exception) and not hasattr(sys, "ps1")


def _save(path: str, rank: int, since: float, why: str, threads: "list[_Stack]") -> None:
    """Write the `.stack` file.

    A stack that a signal or an exception has just left is kept, since what follows is an
    after-effect.
    """
    import json
    import time

    at = time.time()
    try:
        with open(f"{path}.stack") as file:
            first = json.load(file)
        if first["why"] != "timeout" and first["at"] > max(since, at - _ECHO_S):
            why, at = first["why"], first["at"]
            threads = first["threads"][:1] + (first["threads"][1:] or threads[1:])
    except (OSError, ValueError, LookupError, TypeError):
        pass
    threads = [[frame for frame in stack if frame[1] != __file__][:100] for stack in threads]
    fields = {"format_version": 1, "rank": rank, "host": os.uname().nodename, "why": why}
    try:
        _write(f"{path}.stack", json.dumps({**fields, "at": at, "threads": threads}).encode())
    except OSError:
        pass


def _write(path: str, data: bytes) -> None:
    """Write a file atomically. This module cannot import triage.util, so it has its own way."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.getpid()}")
    with open(draft, "wb") as file:
        file.write(data)
    os.replace(draft, path)


def _changed_at(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def _help(path: str, pid: int, rank: int, since: float, on_main: bool) -> None:
    """Run the helper process, which saves faulthandler's stack and tells the rank's thread.

    It ends when the rank closes the pipe, as the rank does by ending.
    """
    if os.fork():
        os._exit(0)
    os.setsid()
    os.closerange(3, 1 << 12)
    import re
    import time

    told = rf"\n(fatal|handled|signal|exit)\n|{re.escape(_STACK)}\n((?:  .*\n)*)"
    fatal = False
    while text := _read(None):
        if _STACK in text:
            time.sleep(0.02)  # it comes in many pieces
            text += _read(0) or ""
        for word, lines in re.findall(told, text):
            if word in ("fatal", "handled"):
                fatal = word == "fatal"
            elif word == "exit":
                os.write(1, b"x")
            else:
                if on_main and (stack := _main_stack(lines)):
                    _save(path, rank, since, "terminated", [stack])
                os.write(1, b"f" if fatal else b"h")
                if fatal:
                    _see_it_die(pid)
                    return


def _read(wait_s: "float | None") -> "str | None":
    """Read from the rank. Returns an empty string once it has ended, and None on a timeout."""
    import select

    ready = select.select([0], [], [], wait_s)[0]
    return os.read(0, 1 << 16).decode(errors="replace") if ready else None


def _main_stack(lines: str) -> "_Stack":
    """Parse faulthandler's text. The result is empty for another thread's or a partial stack."""
    import re

    escape = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})"
    lines = re.sub(escape, lambda found: chr(int(found[1][1:], 16)), lines)
    frames = re.findall(r'File "(.*)", line (\d+) in (.*)', lines)
    whole = lines.endswith((" in <module>\n", " in _run_module_as_main\n", "  ...\n"))
    return [(name, file, int(line)) for file, line, name in frames] if whole else []


def _see_it_die(pid: int) -> None:
    """Wait for the rank to end, and end it if it has not in time."""
    import signal
    import time

    for wait_s, blow in ((LIMIT_S, signal.SIGRTMAX - 1), (1, signal.SIGKILL)):
        deadline = time.monotonic() + wait_s
        while (left_s := deadline - time.monotonic()) > 0:
            if _read(left_s) == "":
                return
        os.kill(pid, blow)


def _step_aside() -> None:
    """Load the module that this one hides, and leave the path as it would have been."""
    import site

    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if __name__ == "usercustomize":  # it was found by way of PYTHONUSERBASE
        site.USER_BASE, site.USER_SITE = os.path.expanduser("~/.local"), None
        first = next((i for i, p in enumerate(sys.path) if p.endswith("-packages")), len(sys.path))
        later, sys.path[first:] = sys.path[first:], []
        site.addusersitepackages(set())
        sys.path += later
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "__main__":
    _path, _pid, _rank, _since, _on_main = sys.argv[1:]
    _help(_path, int(_pid), int(_rank), float(_since), _on_main == "True")
elif __name__ in ("sitecustomize", "usercustomize"):
    _prefix = os.environ.get("NCCL_TRIAGE_CAPTURE_PREFIX")
    if _prefix and os.environ.get("NCCL_TRIAGE_CAPTURE") != "0" and sys.platform == "linux":
        sys.meta_path.insert(0, _Watcher(_prefix))
    _step_aside()
