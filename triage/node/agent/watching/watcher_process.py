"""The agent's end of one job's watcher process.

The process reads what the job's user wrote, and that user can stop or kill it. So nothing that it
prints is trusted, and the agent's other work never waits for it.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO

from pydantic import ValidationError

from triage.model.facts.dump import RankDump
from triage.model.facts.stack import RankStack
from triage.model.fields import first_problem
from triage.model.snapshot import Snapshot
from triage.node.agent.watching.orders import MAX_SNAPSHOT_BYTES, Orders
from triage.node.local_jobs import JobToWatch
from triage.util.errors import TriageError
from triage.util.text import printable

COMMAND = [sys.executable, "-I", "-m", "triage.node.agent.watching.watcher_main"]

log = logging.getLogger(__name__)


class WatcherProcess:
    def __init__(self, orders: Orders, on_snapshot: Callable[[Snapshot], None]) -> None:
        """Start it. The kernel kills it when the calling thread ends, and so with the agent."""
        self._job = orders.job
        self._on_snapshot = on_snapshot
        self._process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            env={"PYTHONUTF8": "1"},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._to_watcher = self._process.stdin
        self.tell(orders.model_dump_json().encode() + b"\n")
        os.set_blocking(self._to_watcher.fileno(), False)
        self._reader = threading.Thread(target=self._read, args=[self._process.stdout], daemon=True)
        self._reader.start()

    def has_ended(self) -> bool:
        """Whether it has died, or printed what is no snapshot. Either way, call `stop`."""
        return not self._reader.is_alive()

    def stop(self) -> None:
        """Kill it, with its py-spy and its sandbox. Call this once, and then `is_reaped`."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # It is not reaped, so the id is its own.
        with contextlib.suppress(OSError):
            self._to_watcher.close()

    def is_reaped(self) -> bool:
        """It is never waited for, since one that is stuck on a dead file server cannot die."""
        return self._process.poll() is not None

    def tell(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # It has died, or is stopped.
            self._to_watcher.write(data)
            self._to_watcher.flush()

    def _read(self, output: IO[bytes]) -> None:
        with output:
            try:
                while line := output.readline(MAX_SNAPSHOT_BYTES + 1):
                    self._on_snapshot(checked_snapshot(line, self._job))
            except TriageError as error:
                log.warning("the watcher of job %s printed %s", self._job.attempt.job_id, error)


def checked_snapshot(line: bytes, job: JobToWatch) -> Snapshot:
    """Validate a line that a watcher printed. Where it came from is for the agent to say."""
    if len(line) > MAX_SNAPSHOT_BYTES:
        raise TriageError(f"more than the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB")
    try:
        snapshot = Snapshot.model_validate_json(line)
    except ValidationError as error:
        raise TriageError(f"no snapshot ({printable(first_problem(error), 200)})") from error
    snapshot.node, snapshot.pod = job.node, job.pod
    facts: list[RankDump | RankStack] = [*snapshot.dumps, *snapshot.stacks]
    for fact in facts:
        fact.host, fact.pod = job.node, job.pod
    return snapshot
