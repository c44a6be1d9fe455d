"""The agent's watcher processes, with real users and real py-spy, and ranks that are not torch."""

import os
import re
import subprocess
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.node.agent.fake_rank import pulse_of
from tests.support.waiting import eventually
from triage.node.agent.watching import privileges, supervisor, watcher_process
from triage.util.errors import TriageError

ALICE, BOB = 61001, 61003
PTRACE = 1 << 19


def status_of(process):
    lines = re.findall(r"(\w+):\s*(.*)", Path(f"/proc/{process.pid}/status").read_text())
    return {name: value.split() for name, value in lines}


def capabilities_of(process):
    return {int(status_of(process)[f"Cap{kind}"][0], 16) for kind in ("Eff", "Prm", "Inh", "Amb")}


def test_a_forged_pulse_gets_no_process_of_another_user_or_job_read(node):
    # With the capability, the kernel would allow every one of these.
    job = node.add_job("1", ALICE, pulse_folder=..., needs_ptrace=True, pod="pod-0")
    without_pulse = job.model_copy(update={"pulse_folder": None})
    strangers = {
        1: node.start_rank(node.add_job("2", ALICE), 1),
        2: node.start_rank(node.add_job("3", BOB), 2),
        3: node.start_rank(without_pulse, 3, uid=BOB),
    }
    for rank, pid in strangers.items():
        forged = job.pulse_folder / f"forged-{rank}.pulse"
        forged.write_text(pulse_of(pid, rank, since=time.monotonic()))
        os.chown(forged, ALICE, ALICE)
    node.start_rank(job, 0)
    node.start(watch_jobs=True)

    report = node.until(lambda: node.reports)[0]

    snapshot = report.snapshot
    assert [seen.rank for seen in snapshot.ranks] == [0]
    [stack] = snapshot.stacks
    assert (stack.rank, stack.host, stack.pod) == (0, "n1", "pod-0")
    assert stack.threads[0][0].function == "load_batch"
    assert (report.attempt.job_id, report.attempt.name) == ("1", "llama")
    assert not list(job.pulse_folder.glob("forged-*"))
    [watcher] = node.watchers()
    assert capabilities_of(watcher) == {PTRACE}
    node.until(lambda: len(node.reports) > 1)
    assert node.described_jobs == [("1", False)]


def test_the_capability_reads_no_child_of_a_rank_that_is_another_users(node):
    job = node.add_job("1", ALICE)
    children = [node.start_rank(job, 0, uid) for uid in (ALICE, BOB)]  # As after `sudo`.
    script = f"""
from triage.node.agent.watching import privileges
from triage.node.watch import py_spy
privileges.become(privileges.User({ALICE}, {ALICE}, ()), with_ptrace=True)
for answer in map(py_spy.read_stacks({children}).get, {children}):
    print(answer.threads[0][0].function if isinstance(answer, py_spy.Stacks) else answer)
"""
    python = watcher_process.COMMAND[:-2]
    printed = subprocess.check_output([*python, "-c", script], cwd="/", text=True)
    assert printed.splitlines() == ["load_batch", "it is another user's process"]


def test_a_job_whose_id_is_unsure_is_not_reported_until_the_scheduler_has_answered(node):
    job = node.add_job("2", ALICE, pulse_folder=..., unsure_id_mark=...)
    answers = [TriageError("it is busy"), job.attempt.model_copy(update={"job_id": "1"})]
    node.described = Mock(side_effect=answers)
    node.start_rank(job, 1)
    node.start(watch_jobs=True)

    assert node.until(lambda: node.reports)[0].attempt.job_id == "1"


def test_a_job_that_the_scheduler_failed_to_describe_gets_its_name_later(node, monkeypatch):
    monkeypatch.setattr(supervisor, "ASK_AGAIN_S", 0)
    job = node.add_job("1", ALICE, pulse_folder=...)
    answers = [TriageError("it is busy"), job.attempt.model_copy(update={"name": "llama"})]
    node.described = Mock(side_effect=answers)
    node.start_rank(job, 0)
    node.start(watch_jobs=True)

    node.until(lambda: len(node.reports) >= 3)
    assert [report.attempt.name for report in node.reports[:3]] == ["", "llama", "llama"]


@pytest.mark.parametrize("uid", [ALICE, 0])
def test_a_watcher_is_the_jobs_user_with_no_capability_and_nothing_of_the_agents(
    node, uid, monkeypatch
):
    monkeypatch.setenv("AGENTS_SECRET", "1")
    node.start_rank(node.add_job("1", uid, pulse_folder=...), 0)
    node.start(watch_jobs=True)

    [watcher] = node.until(node.watchers)

    eventually(lambda: capabilities_of(watcher) == {0})
    status = status_of(watcher)
    assert status["Uid"] == status["Gid"] == [str(uid)] * 4
    assert status["Groups"] == [str(uid), "61100"]
    assert watcher.nice() == min(os.nice(0) + privileges.NICENESS, 19)
    limits = Path(f"/proc/{watcher.pid}/limits").read_text()
    assert re.search(rf"address space +({privileges.MEMORY_LIMIT} +){{2}}", limits)
    assert "AGENTS_SECRET" not in watcher.environ()


def test_a_killed_watcher_is_started_again_and_even_a_stopped_one_ends_with_its_job(node, caplog):
    node.start_rank(node.add_job("1", ALICE, pulse_folder=...), 0)
    node.start(watch_jobs=True)
    [first] = node.until(node.watchers)

    first.kill()

    [second] = node.until(lambda: set(node.watchers()) - {first})
    assert caplog.messages == ["the watcher of job 1 died, and restarts in 1 s"]
    second.suspend()
    node.jobs = []
    node.until(lambda: not first.is_running() and not second.is_running())
