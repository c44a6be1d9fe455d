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

from slurm_plugin.scontrol import scontrol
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
_BUSY = re.compile("ALLOC|MIXED|COMPLETING|REBOOT")
_ENDS_WITHIN_S = 10
_MAX_OUTPUT_BYTES = 4 << 20


class SlurmBurnInRunner:
    def __init__(self) -> None:
        self._sruns: dict[int, _Srun] = {}  # By the order's id.

    def is_busy(self, host: str) -> bool:
        state = re.search(r"^ +State=(\S+)", scontrol("show", "node", host), re.MULTILINE)
        return bool(state and _BUSY.search(state[1]))

    def reboot(self, host: str) -> BurnInReport | None:
        """With neither ASAP nor a next state, the node comes back drained, under our reason."""
        try:
            scontrol("reboot", host)
        except TriageError as error:
            if "RebootProgram" not in str(error):
                raise
            return BurnInReport.could_not_test("it cannot be rebooted: Slurm has no RebootProgram")
        return None

    def run(self, order: BurnInOrder) -> BurnInReport | None:
        if order.id not in self._sruns:
            self._sruns[order.id] = _Srun(order.host)
        return self._sruns[order.id].report()

    def stop_all_but(self, wanted: list[BurnInOrder]) -> None:
        unwanted = self._sruns.keys() - {order.id for order in wanted}
        for order_id in unwanted:
            self._sruns.pop(order_id).stop()


class _Srun:
    def __init__(self, host: str) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [*_SRUN, f"--nodelist={host}", "/bin/sh", "-c", _TASK, sys.executable],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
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
        self._output.seek(0)
        return BurnInReport.printed_in(
            self._output.read(_MAX_OUTPUT_BYTES).decode(errors="replace")
        )

    def stop(self) -> None:
        """Cut the lifeline, on which the command ends its tests, and wait for that."""
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            self._process.wait(_ENDS_WITHIN_S)
        except subprocess.TimeoutExpired:
            self._process.terminate()
        self._output.close()

    def _keep_alive(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # srun has ended, or has been stopped.
            while True:
                self._process.stdin.write(b"\n")
                time.sleep(LIFELINE_S / 10)
