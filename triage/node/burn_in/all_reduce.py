"""Read what `all_reduce_perf`, of NVIDIA's nccl-tests, has found.

It exits with 0 however slow the GPUs are. So a pass needs a bandwidth to compare with.
"""

import re

from triage.model.actions.burn_in import BurnInOutcome
from triage.node.burn_in.tools import Finished

_CANNOT_BE_LOADED = 127  # The dynamic loader exits so if it lacks a library.


def command(gpu_count: int) -> list[str]:
    """Only large sizes are used, because the bandwidth that it prints is their average."""
    return ["all_reduce_perf", "-b", "1G", "-e", "4G", "-f", "2", "-g", str(gpu_count)]


def read(finished: Finished, min_bandwidth: float | None) -> tuple[BurnInOutcome, str]:
    if finished.exit_code:
        could_run = finished.exit_code != _CANNOT_BE_LOADED
        summary = f"it exited with {finished.exit_code}: {finished.last_line}"
        return "failed" if could_run else "could_not_test", summary
    wrong = re.search(r"^# Out of bounds values\s*:\s*(\d+)", finished.printed, re.MULTILINE)
    measured = re.search(r"^# Avg bus bandwidth\s*:\s*(\d+\.?\d*)", finished.printed, re.MULTILINE)
    if wrong is None or measured is None:
        return "could_not_test", "it printed no result"
    if int(wrong[1]):
        return "failed", f"{wrong[1]} of its results were wrong"
    bandwidth = float(measured[1])
    found = f"the bus bandwidth was {bandwidth:g} GB/s"
    if min_bandwidth is None:
        return "could_not_test", f"{found}, and burn_in.min_bus_bandwidth is not set"
    if bandwidth < min_bandwidth:
        return "failed", f"{found}, which is below {min_bandwidth:g}"
    return "passed", found
