"""The node agent: what it takes while nothing happens, and how soon a fault is drained."""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import fleet
from benchmarks.measure import TRIAGE, Row, duration, memory_row
from benchmarks.serving import running_service
from tests.support.waiting import eventually
from triage.client import Client
from triage.controller.loop import INTERVAL_S, Controller
from triage.demo.simulated import SimulatedScheduler
from triage.model.admin_api import Quarantine
from triage.settings.schema import Settings
from triage.util.periodic import start_periodic

NODE = fleet.host_of(0)
IDLE_S = 125  # Long enough for two heartbeats, and for the cursor to be stored twice.
FAULTS = 9


def idle_agent(root: Path) -> Iterator[Row]:
    source = Path("/dev/kmsg") if os.access("/dev/kmsg", os.R_OK) else None
    with running_service(root) as (settings, _), _agent(settings, source) as pid:
        time.sleep(10)  # The `flush` that it runs at its start is over by then.
        before_s = _cpu_s(pid)
        time.sleep(IDLE_S)
        share = (_cpu_s(pid) - before_s) / IDLE_S
        peak_kb = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    work = f"an idle agent, on {source or 'a file'}"
    yield Row(work, f"{share:.2%} of a core", "", "under 0.5%", share < 0.005)
    yield memory_row(work, peak_kb * 1024 / 1e6, 80)


def fault_to_drain(root: Path) -> Iterator[Row]:
    scheduler = SimulatedScheduler([NODE])
    stop = threading.Event()
    with running_service(root) as (settings, _), _agent(settings, None):
        controller = Controller(Client(settings, "controller"), scheduler, node_poll_s=30)
        thread = start_periodic("the controller", controller.step, INTERVAL_S, stop=stop)
        slowest_s = max(_until_drained(settings, scheduler, pid) for pid in range(FAULTS))
        stop.set()
        thread.join()
    work = "a fault on an idle node, until it is drained"
    yield Row(work, duration(slowest_s), "", "within 5 s", slowest_s <= 5)


def _until_drained(settings: Settings, scheduler: SimulatedScheduler, pid: int) -> float:
    start = time.perf_counter()
    with open(settings.node.kernel_log, "a") as log:
        log.write(f"NVRM: Xid (PCI:0000:1b:00): 79, pid={pid}, GPU has fallen off the bus.\n")
    eventually(lambda: scheduler.reasons)
    seconds = time.perf_counter() - start
    admin = Client(settings, "admin")
    admin.post("/orders", {"verb": "release", "hosts": [NODE]}, list[Quarantine])
    eventually(lambda: not admin.get("/quarantines", list[Quarantine]))
    time.sleep(1 + pid / FAULTS)  # So that the faults fall in different parts of the two loops.
    return seconds


@contextlib.contextmanager
def _agent(settings: Settings, kernel_log: Path | None) -> Iterator[int]:
    env = os.environ | {"SLURMD_NODENAME": NODE}
    if kernel_log:
        env["NCCL_TRIAGE_NODE__KERNEL_LOG"] = str(kernel_log)
    with subprocess.Popen([*TRIAGE, "agent"], env=env, stderr=subprocess.DEVNULL) as process:
        try:
            eventually((settings.node.state_dir / "agent.json").exists)
            yield process.pid
        finally:
            process.kill()


def _cpu_s(pid: int) -> float:
    """The time that the process and its ended children have taken."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
