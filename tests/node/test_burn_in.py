"""A burn-in on a made-up host. Its tools are stand-ins, which print as their sources do."""

import json
import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.fake_host import PORT, FakeHost
from tests.support.waiting import eventually
from triage.model.actions.burn_in import MAX_OUTPUT_CHARACTERS, BurnInReport, BurnInSettings
from triage.node.burn_in import tools
from triage.node.burn_in.run import burn_in
from triage.node.checks.probe import HostProbe

PERF = """\
#       size         count      type   redop    root     time   algbw   busbw #wrong
  1073741824     268435456     float     sum      -1   4028.1  266.56  466.48      0
# Out of bounds values : {wrong} OK
# Avg bus bandwidth    : {bandwidth}
#
"""


def dcgm_4(status="Pass", severity=2):
    """The test `memory` has this status on GPU 1, and all else passes."""

    def test(name, status):
        results = [
            {"entity_group": "GPU", "entity_group_id": 1, "entity_id": gpu, "status": each}
            for gpu, each in enumerate(["Pass", status])
        ]
        if status in ("Fail", "Warn"):
            warning = {"warning": "ECC error", "error_id": 4, "error_severity": severity}
            results[1]["warnings"] = [warning]
        return {"name": name, "results": results, "test_summary": {"status": status}}

    categories = [
        {"category": "Deployment", "tests": [test("software", "Pass")]},
        {"category": "Hardware", "tests": [test("memory", status)]},
    ]
    return json.dumps({"DCGM Diagnostic": {"test_categories": categories}, "metadata": {}})


def dcgm_3(status):
    tests = [{"name": "GPU Memory", "results": [{"gpu_ids": "0", "status": status}]}]
    diagnostic = {"test_categories": [{"category": "Hardware", "tests": tests}]}
    return json.dumps({"DCGM GPU Diagnostic": diagnostic})


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path, monkeypatch)


def install(host, tool, printed, exit_code=0):
    host.put(f"{tool}.out", printed)
    script = f'echo "$@" >{host.root}/{tool}.arguments; cat {host.root}/{tool}.out'
    host.put(f"bin/{tool}", f"#!/bin/sh\n{script}; exit {exit_code}\n")
    (host.root / "bin" / tool).chmod(0o755)


def outcome(host, **settings):
    settings = BurnInSettings(**settings)
    report = burn_in(settings, HostProbe(host.root), tools.Tools(settings.time_limit_s))
    return report.outcome, report.summary


def test_a_sound_host_passes_each_test_that_it_has(host):
    install(host, "dcgmi", "Successfully ran diagnostic for group.\n" + dcgm_4())
    install(host, "all_reduce_perf", PERF.format(wrong=0, bandwidth=466.48))
    found = outcome(host, dcgmi_level=3, min_bus_bandwidth=400, commands={"own": ["true"]})
    assert found == ("passed", "doctor, dcgmi diag, all_reduce_perf, own")
    assert (host.root / "dcgmi.arguments").read_text() == "diag -r 3 -j\n"
    assert (host.root / "all_reduce_perf.arguments").read_text() == "-b 1G -e 4G -f 2 -g 2\n"


ECC = "memory on GPU 1 has the status {}: ECC error"
NO_ENGINE = "Error: unable to establish a connection to the specified host: localhost"
IN_USE = json.dumps({"DCGM Diagnostic": {"runtime_error": "A diag is already running"}})


@pytest.mark.parametrize(
    ("printed", "exit_code", "expected", "summary"),
    [
        (dcgm_4("Fail"), 226, "failed", ECC.format("Fail")),
        (dcgm_3("Fail"), 226, "failed", "GPU Memory on GPU 0 has the status Fail"),
        ("", 205, "failed", "it exited with 205, which means that a test failed"),
        (dcgm_4("Fail", severity=5), 226, "could_not_test", ECC.format("Fail")),
        (dcgm_4("Warn"), 0, "could_not_test", ECC.format("Warn")),
        (dcgm_4("Skip"), 0, "could_not_test", "memory on GPU 1 has the status Skip"),
        (dcgm_3("Not Run"), 0, "could_not_test", "GPU Memory on GPU 0 has the status Not Run"),
        (NO_ENGINE, 235, "could_not_test", f"it exited with 235: {NO_ENGINE}"),
        (IN_USE, 217, "could_not_test", "it exited with 217: A diag is already running"),
        ("{}", 0, "could_not_test", "it reported no test that ran"),
    ],
)
def test_what_dcgmi_reports(host, printed, exit_code, expected, summary):
    install(host, "dcgmi", printed, exit_code)
    assert outcome(host) == (expected, f"dcgmi diag: {summary}")


def test_a_site_may_allow_a_skip_but_not_that_of_every_test(host):
    install(host, "dcgmi", dcgm_4("Skip"))
    assert outcome(host, dcgmi_may_skip=["Memory"]) == ("passed", "doctor, dcgmi diag")
    install(host, "dcgmi", dcgm_3("Skip"))
    found = outcome(host, dcgmi_may_skip=["GPU Memory"])
    assert found == ("could_not_test", "dcgmi diag: it reported no test that ran")


SLOW = PERF.format(wrong=0, bandwidth=93.5)


@pytest.mark.parametrize(
    ("printed", "exit_code", "least", "expected", "summary"),
    [
        (SLOW, 0, 400, "failed", "the bus bandwidth was 93.5 GB/s, which is below 400"),
        (SLOW, 0, None, "could_not_test", "and burn_in.min_bus_bandwidth is not set"),
        (PERF.format(wrong=3, bandwidth=470), 0, 400, "failed", "3 of its results were wrong"),
        ("Test NCCL failure", 3, 400, "failed", "it exited with 3: Test NCCL failure"),
        ("no libnccl.so.2", 127, 400, "could_not_test", "it exited with 127: no libnccl.so.2"),
        ("", 0, 400, "could_not_test", "it printed no result"),
    ],
)
def test_what_all_reduce_perf_reports(host, printed, exit_code, least, expected, summary):
    install(host, "all_reduce_perf", printed, exit_code)
    found, said = outcome(host, min_bus_bandwidth=least)
    assert found == expected and said.startswith("all_reduce_perf: ") and said.endswith(summary)


def test_a_test_that_is_missing_or_skipped_is_no_pass(host):
    own = {"own": ["true"]}
    assert outcome(host)[0] == "could_not_test"
    assert outcome(host, commands=own, min_bus_bandwidth=400) == (
        "could_not_test",
        "all_reduce_perf: all_reduce_perf cannot be run: No such file or directory",
    )
    skips = own | {"skips": ["sh", "-c", "echo no IB; exit 77"]}
    assert outcome(host, commands=skips) == ("could_not_test", "skips: it exited with 77: no IB")
    assert outcome(host, commands={"own": ["sh", "-c", "gpu_burn 300"]})[0] == "could_not_test"
    assert outcome(host, commands=skips | {"fails": ["false"]})[0] == "failed"


def test_a_missing_gpu_or_a_port_that_is_down_is_no_pass(host):
    own = {"commands": {"own": ["true"]}}
    host.put(f"{PORT}/state", "1: DOWN")
    assert outcome(host, **own)[0] == "could_not_test"
    assert outcome(host, **own, min_rdma_ports=0)[0] == "passed"
    below = "RDMA ports: 0 of 1 are up, which is below 1"
    assert outcome(host, **own, min_rdma_ports=1) == ("failed", below)
    host.nvidia_smi(ecc=["0"])
    missing = "doctor: gpu-count: nvidia-smi lists 1 GPUs, the driver has 2 and the PCI bus 2"
    assert outcome(host, **own) == ("failed", missing)


def test_the_time_limit_ends_a_tool_with_its_children_and_keeps_the_end_of_its_output(host):
    chatty = ["sh", "-c", f"sleep 600 & echo $! >{host.root}/child; seq 100000; wait"]
    settings = BurnInSettings(commands={"hangs": chatty, "next": ["true"]})
    _, hangs, following = burn_in(settings, HostProbe(host.root), tools.Tools(2)).tests
    assert hangs.summary == "it was ended, since the time limit of 2 s was reached"
    assert len(hangs.output) == MAX_OUTPUT_CHARACTERS and hangs.output.endswith("\n100000\n")
    assert (following.outcome, following.summary[:18]) == ("could_not_test", "it was not started")
    eventually(lambda: not is_running(int((host.root / "child").read_text())))


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_a_lifeline_that_falls_silent_ends_the_tests(monkeypatch):
    monkeypatch.setattr(tools, "LIFELINE_S", 0.3)
    ours, theirs = os.pipe()
    with open(ours), open(theirs, "w"), pytest.raises(tools.NotRun, match="was called off"):
        tools.Tools(time.time(), lifeline=ours).run(["sleep", "600"])


def test_the_command_prints_a_report_that_is_found_among_a_launchers_lines(host):
    env = os.environ | {
        "NCCL_TRIAGE_NODE__HOST_ROOT": str(host.root),
        "NCCL_TRIAGE_BURN_IN__COMMANDS": json.dumps({"own": ["printf", "a\u2028b\\n\\377"]}),
    }
    command = [sys.executable, "-m", "triage.cli", "burn-in", "--json"]
    printed = subprocess.check_output(command, env=env, text=True)
    report = BurnInReport.printed_in(f"srun: hello\n{printed}srun: goodbye\n")
    assert (report.outcome, report.tests[1].output) == ("passed", "a\u2028b\n\ufffd")
    assert BurnInReport.printed_in("sh: nccl-triage: not found\n") == BurnInReport(
        outcome="could_not_test", summary="the host gave no report: sh: nccl-triage: not found"
    )
