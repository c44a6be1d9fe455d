"""The tests of a burn-in, and how their outcomes add up to the host's."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from triage.model.actions.burn_in import (
    MAX_OUTPUT_CHARACTERS,
    BurnInOutcome,
    BurnInReport,
    BurnInSettings,
    BurnInTest,
)
from triage.node.burn_in import all_reduce, dcgmi
from triage.node.burn_in.tools import Finished, NotRun, Tools
from triage.node.checks import gpu
from triage.node.checks.probe import HostProbe
from triage.node.checks.run import run_checks
from triage.node.host import rdma_counters
from triage.util.text import printable

# A site's command exits with 77 if it skips its test, as in automake. A shell exits with the other
# two if it cannot run a program.
_NOT_TESTED = (77, 126, 127)
_DOCTOR = "doctor"
_NO_LOAD = (
    "no test put a load on the GPUs; install dcgmi or all_reduce_perf, or set burn_in.commands"
)

_Reader = Callable[[Finished], tuple[BurnInOutcome, str]]


def burn_in(settings: BurnInSettings, host: HostProbe, tools: Tools) -> BurnInReport:
    checks = [_doctor(host), *_rdma_ports(host, settings.min_rdma_ports)]
    tests = checks + [_run(tools, *test) for test in _load_tests(settings, host)]
    for outcome in ("failed", "could_not_test"):
        if worst := next((test for test in tests if test.outcome == outcome), None):
            summary = f"{worst.name}: {worst.summary}"
            return BurnInReport(outcome=worst.outcome, summary=summary, tests=tests)
    if tests == checks:
        return BurnInReport(outcome="could_not_test", summary=_NO_LOAD, tests=tests)
    names = printable(", ".join(test.name for test in tests), 500)
    return BurnInReport(outcome="passed", summary=names, tests=tests)


def _doctor(host: HostProbe) -> BurnInTest:
    """`doctor` only warns of a missing GPU, or of errors that may be old. Neither is a pass."""
    checks = run_checks(host)
    lines = [f"{check.name}: {check.status}: {check.detail}" for check in checks]
    failed = [check for check in checks if check.status == "fail"]
    warnings = (check for check in checks if check.status == "warn")
    doubts = [check for check in warnings if check.name.startswith(("gpu-", "rdma-"))]
    outcome: BurnInOutcome = "passed"
    summary = "no check failed"
    if bad := failed or doubts:
        outcome = "failed" if failed or bad[0].points_at == "hardware" else "could_not_test"
        summary = f"{bad[0].name}: {bad[0].detail}"
    output = "\n".join(lines)[-MAX_OUTPUT_CHARACTERS:]
    return BurnInTest(name=_DOCTOR, outcome=outcome, summary=summary, output=output)


def _rdma_ports(host: HostProbe, least: int | None) -> list[BurnInTest]:
    """`doctor` takes a port that is down to be unused. Only the site knows whether it is."""
    ports = rdma_counters.read(host.root)
    down = [port for port, counters in ports.items() if not counters["up"]]
    up_count = len(ports) - len(down)
    summary = f"{up_count} of {len(ports)} are up"
    outcome: BurnInOutcome
    if least is not None and up_count < least:
        outcome, summary = "failed", f"{summary}, which is below {least}"
    elif least is None and down:
        outcome, summary = "could_not_test", f"{summary}, and burn_in.min_rdma_ports is not set"
    else:
        return []
    output = "".join(f"{port} is down\n" for port in down)
    return [BurnInTest(name="RDMA ports", outcome=outcome, summary=summary, output=output)]


def _load_tests(
    settings: BurnInSettings, host: HostProbe
) -> Iterator[tuple[str, Sequence[str], _Reader]]:
    """Yield the name, the command and the reader of each test that this host has."""
    if shutil.which("dcgmi"):
        read_diag = partial(dcgmi.read, may_skip=settings.dcgmi_may_skip)
        yield "dcgmi diag", dcgmi.command(settings.dcgmi_level), read_diag
    # A site that has set a bandwidth expects this test, so it must not be left out in silence.
    is_expected = settings.min_bus_bandwidth is not None or shutil.which("all_reduce_perf")
    gpu_count = gpu.usable_count(host)
    if is_expected and gpu_count != 1:  # One GPU has no bus to measure.
        read_perf = partial(all_reduce.read, min_bandwidth=settings.min_bus_bandwidth)
        yield "all_reduce_perf", all_reduce.command(gpu_count or 1), read_perf
    for name, command in settings.commands.items():
        yield name, command, _read_exit_code


def _read_exit_code(finished: Finished) -> tuple[BurnInOutcome, str]:
    if finished.exit_code == 0:
        return "passed", "it exited with 0"
    outcome: BurnInOutcome = "could_not_test" if finished.exit_code in _NOT_TESTED else "failed"
    return outcome, f"it exited with {finished.exit_code}: {finished.last_line}"


def _run(tools: Tools, name: str, command: Sequence[str], read: _Reader) -> BurnInTest:
    try:
        finished = tools.run(command)
    except NotRun as why:
        summary = printable(str(why), 400)
        return BurnInTest(name=name, outcome="could_not_test", summary=summary, output=why.output)
    outcome, summary = read(finished)
    summary = printable(summary, 400)
    return BurnInTest(name=name, outcome=outcome, summary=summary, output=finished.output)
