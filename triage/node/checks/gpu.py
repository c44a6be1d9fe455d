"""Check the GPUs through nvidia-smi: that all answer, and that their memory is sound."""

import csv
import re
from collections.abc import Iterator

from triage.model.facts.host import Check
from triage.node.checks.probe import HostProbe, ToolFailed

_RESET = "Drain the node and reset the GPU or reboot; if it comes back, have the GPU replaced."
_GPUS = "--query-gpu=pci.bus_id,ecc.errors.uncorrected.volatile.total"
_ROWS = "--query-remapped-rows=gpu_bus_id,remapped_rows.pending,remapped_rows.failure"
_CSV = "--format=csv,noheader"
# nvidia-smi may print one of these in place of a value or a row, and still exit with 0.
_BROKEN_GPU = re.compile(r".*(?:GPU requires reset|GPU is lost|Unable to determine the device).*")


def gpu_count(host: HostProbe) -> Iterator[Check]:
    """Compare the GPUs that nvidia-smi lists with those of the driver and of the PCI bus."""
    on_bus = len(host.gpus())
    if not host.has_nvidia_smi():
        if on_bus:
            yield Check(
                "gpu-count", "warn", "nvidia-smi is not on PATH", "Install NVIDIA's driver."
            )
        return
    try:
        seen = len(_query(host, _GPUS))
        broken = _BROKEN_GPU.search(host.run("nvidia-smi", _GPUS, _CSV))
    except ToolFailed as error:
        if error.hung or _BROKEN_GPU.search(str(error)):
            yield Check("gpu-count", "fail", str(error), _RESET, "hardware", error.hung)
        elif on_bus:
            yield Check("gpu-count", "fail", str(error), "Load the driver that fits the libraries.")
        return
    if broken:
        yield Check("gpu-count", "fail", f"nvidia-smi says: {broken[0][:200]}", _RESET, "hardware")
        return
    # Fewer GPUs is only a warning, since a job or a container may hide some.
    held = len(host.paths("proc/driver/nvidia/gpus/*"))
    detail = f"nvidia-smi lists {seen} GPUs, the driver has {held} and the PCI bus {on_bus}"
    if seen < max(held, on_bus):
        fix = "Look for an Xid in the kernel log. In a job or a container, fewer GPUs are normal."
        yield Check("gpu-count", "warn", detail, fix, "hardware")
    else:
        yield Check("gpu-count", "pass", detail)


def ecc(host: HostProbe) -> Iterator[Check]:
    """Look for uncorrectable ECC errors."""
    rows = _query_if_possible(host, _GPUS)
    counts = {gpu: int(n) for gpu, n, *_ in rows if n.isdecimal()}
    # This is only a warning: the count runs from the driver's start, and the error may be old.
    for gpu, count in counts.items():
        if count:
            detail = f"GPU {gpu} has had {count} uncorrectable ECC errors since the driver loaded"
            yield Check("gpu-ecc", "warn", detail, _RESET, "hardware")
    all_have_answered = not any(_BROKEN_GPU.search(row[1]) for row in rows)
    if counts and all_have_answered and not any(counts.values()):
        yield Check("gpu-ecc", "pass", "no uncorrectable errors")


def row_remap(host: HostProbe) -> Iterator[Check]:
    """Look for bad memory rows that wait for a reset, or that could not be remapped."""
    rows = [row for row in _query_if_possible(host, _ROWS) if len(row) == 3 and "N/A" not in row[1]]
    bad = [row for row in rows if {"1", "Yes"} & set(row[1:])]
    for gpu, _, failure in bad:
        if failure in ("1", "Yes"):
            detail, fix = f"GPU {gpu} failed to remap a bad memory row", "Have the GPU replaced."
            yield Check("gpu-row-remap", "fail", detail, fix, "hardware")
        else:
            detail = f"GPU {gpu} has a bad memory row that only a reset will remap"
            yield Check("gpu-row-remap", "warn", detail, _RESET, "hardware")
    if rows and not bad and not any(_BROKEN_GPU.search(row[1]) for row in rows):
        yield Check("gpu-row-remap", "pass", "no remap is pending or has failed")


def usable_count(host: HostProbe) -> int:
    """Return how many GPUs nvidia-smi lists."""
    return len(_query_if_possible(host, _GPUS))


def _query(host: HostProbe, query: str) -> list[list[str]]:
    """Return nvidia-smi's answer as one row of fields for each GPU."""
    output = host.run("nvidia-smi", query, _CSV)
    return [row for row in csv.reader(output.splitlines(), skipinitialspace=True) if len(row) > 1]


def _query_if_possible(host: HostProbe, query: str) -> list[list[str]]:
    """Return the rows, or none if the query fails.

    `gpu_count` already reports a broken nvidia-smi, and older GPUs do not know every query.
    """
    try:
        return _query(host, query) if host.has_nvidia_smi() else []
    except ToolFailed:
        return []
