"""Run `nccl-triage burn-in` on a drained node, through `srun --no-allocate`.

That leaves the node's state and reason as they are, and runs as SlurmUser. But there is no job, so
Slurm neither limits the command's time nor ends it if srun is killed. The command therefore has a
lifeline: it ends unless something keeps coming on its standard input.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO

from slurm_plugin.scontrol import Scontrol, parse_nodes, scontrol, squeue
from triage.model.actions.burn_in import LIFELINE_S, BurnInOrder, BurnInReport
from triage.util.errors import TriageError

_SRUN = (
    *("srun", "--no-allocate", "--nodes=1", "--ntasks=1", "--chdir=/", "--mpi=none"),
    *("--cpu-bind=none", "--propagate=NONE", "--job-name=nccl-triage-burn-in"),
)
# The node may have nccl-triage in another place than this host has.
_TASK = """
export PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
if [ -x "$0" ]; then set -- "$0" -I -m triage.cli; else set -- nccl-triage; fi
exec "$@" burn-in --json --lifeline
"""
# srun takes options from many variables, so only these are kept.
_KEPT_VARIABLES = ("PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "NCCL_TRIAGE_CONFIG")
_ENDS_WITHIN_S = 10
_MAX_OUTPUT_BYTES = 4 << 20


class SlurmBurnInRunner:
    def __init__(self) -> None:
        self._sruns: dict[int, _Srun] = {}  # By the order's id.

    def is_busy(self, host: str) -> bool:
        """Return whether the node is being rebooted, or still has a job.

        A node whose only job is suspended shows as idle, so the queue is asked too.
        """
        if any(srun.host == host for srun in self._sruns.values()):
            return False
        state = re.search(r"^ +State=(\S+)", scontrol("show", "node", host), re.MULTILINE)
        if state and "REBOOT" in state[1]:
            return True
        return bool(squeue(f"--nodelist={host}", "--format=%A").strip())

    def reboot(self, host: str) -> BurnInReport | None:
        """Have Slurm reboot the node.

        With neither ASAP nor a next state, the node comes back drained, under our reason.
        """
        # Slurm adds these words to the reason. If it finds them there, it replaces the whole of it.
        ours, has_rebooted, _ = _reason_of(host).partition(" : reboot issued")
        if has_rebooted:
            Scontrol().set_state(host, "DRAIN", ours)
        try:
            scontrol("reboot", host)
        except TriageError as error:
            if "RebootProgram" not in str(error):
                raise
            return BurnInReport.could_not_test("it cannot be rebooted: Slurm has no RebootProgram")
        return None

    def run(self, order: BurnInOrder) -> BurnInReport | None:
        if order.id not in self._sruns:
            if order.reboot_first and "reboot timed out" in _reason_of(order.host):
                return BurnInReport.could_not_test("Slurm did not see it reboot in time")
            self._sruns[order.id] = _Srun(order.host)
        return self._sruns[order.id].report()

    def stop_all_but(self, wanted: list[BurnInOrder]) -> None:
        unwanted = self._sruns.keys() - {order.id for order in wanted}
        sruns = [self._sruns.pop(order_id) for order_id in unwanted]
        for srun in sruns:
            srun.cut_lifeline()
        deadline = time.monotonic() + _ENDS_WITHIN_S
        for srun in sruns:
            srun.end_by(deadline)


class _Srun:
    def __init__(self, host: str) -> None:
        self.host = host
        # In one file, srun's own remarks could land in the middle of the report.
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [*_SRUN, f"--nodelist={host}", "/bin/sh", "-c", _TASK, sys.executable],
                stdin=subprocess.PIPE,
                stdout=self._printed,
                stderr=self._errors,
                bufsize=0,
                cwd="/",
                env={name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ},
            )
        except OSError as error:
            raise TriageError(f"srun cannot be run: {error.strerror}") from error
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def report(self) -> BurnInReport | None:
        if self._process.poll() is None:
            return None
        return BurnInReport.printed_in(f"{_text_of(self._errors)}\n{_text_of(self._printed)}")

    def cut_lifeline(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

    def end_by(self, deadline: float) -> None:
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._process.terminate()
        self._printed.close()
        self._errors.close()

    def _keep_alive(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # srun has ended, or has been stopped.
            while True:
                self._process.stdin.write(b"\n")
                time.sleep(LIFELINE_S / 10)


def _reason_of(host: str) -> str:
    [node] = parse_nodes(scontrol("show", "node", host))
    return node.reason


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MAX_OUTPUT_BYTES).decode(errors="replace")
