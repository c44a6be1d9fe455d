"""The node's side, without a scheduler or a service."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
import zstandard

from tests.support.command import SAMPLES
from tests.support.fake_host import FakeHost
from triage.model.facts.gap import MIDDLE_NOT_READ, Gap
from triage.model.node_report import NodeReport
from triage.node import job_folder, spool
from triage.node.collect.collector import collect_ended
from triage.node.host import kmsg
from triage.readers import job_files
from triage.settings.file import NodeSettings

XID_79 = "NVRM: Xid (PCI:0000:1b:00): 79, pid=7, GPU has fallen off the bus.\n"
JOB = job_folder.JobIdentity("n1", "7", 0, "researcher", os.getuid(), os.getgid())


@pytest.fixture
def node(tmp_path):
    (tmp_path / "kernel.log").touch(mode=0o644)
    return NodeSettings(tmp_path / "state", tmp_path / "kernel.log", host_root=tmp_path / "root")


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def reports(node):
    waiting = spool.Spool(node.state_dir)
    collect_ended(node, waiting)
    paths = [path for path in waiting.waiting() if path.suffix != ".dumps"]
    return [
        NodeReport.model_validate_json(zstandard.decompress(p.read_bytes()))
        for p in paths
        if p.suffix != ".wish"
    ]


def test_only_kernel_lines_from_the_jobs_own_time_count(node):
    append(node.kernel_log, XID_79.replace("79", "48"))
    job_folder.begin(node, JOB)
    append(node.kernel_log, XID_79)
    assert [event.code for event in job_folder.end(node, JOB).kernel] == ["Xid 79"]


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda log: log.chmod(0o666), "any user can write"),
        (lambda log: os.replace(shutil.copy(log, f"{log}.new"), log), "replaced"),
        (lambda log: log.unlink(), "No such file"),
    ],
)
def test_a_kernel_log_that_cannot_be_trusted_is_a_gap_and_no_evidence(node, spoil, why):
    job_folder.begin(node, JOB)
    append(node.kernel_log, XID_79)
    spoil(node.kernel_log)
    job_folder.end(node, JOB)
    [report] = reports(node)
    assert report.host.kernel == [] and why in report.host.gaps[0].why


def test_dev_kmsg_is_read_by_sequence_number(monkeypatch):
    ring = [(1, f"4,1,10,-;{XID_79}".replace("79", "48").encode())]
    monkeypatch.setattr(kmsg, "_records", lambda _: iter(ring))
    mark = kmsg.end_of_log(Path(os.devnull))
    ring += [
        (2, f"12,2,20,-;{XID_79}".encode()),
        (3, f"4,3,30,-;{XID_79} SUBSYSTEM=pci\n".encode()),
    ]
    [event] = kmsg.events_since(Path(os.devnull), mark, "kmsg")
    assert (event.position, event.text) == (3, XID_79.strip())


def test_an_attempt_whose_epilog_never_ran_is_reported_apart_from_the_next(node):
    shutil.copy(SAMPLES / "stuck-loader/nccl_trace_rank_0", job_folder.begin(node, JOB))
    job_folder.begin(node, JOB._replace(restart=1))
    job_folder.end(node, JOB._replace(restart=2))  # as after a requeue
    assert [(r.attempt.restart, len(r.job.dumps)) for r in reports(node)] == [(0, 1), (1, 0)]
    assert job_folder.ended_folders(node) == []


def test_a_long_log_is_read_at_both_ends_only(node, tmp_path, monkeypatch):
    monkeypatch.setattr(job_files, "NODE_LOG_HEAD", 1 << 20)
    monkeypatch.setattr(job_files, "NODE_LOG_TAIL", 1 << 20)
    lines = [f"[rank{rank}]: Watchdog caught collective operation timeout\n" for rank in range(3)]
    (tmp_path / "out").write_text(("step\n" * 500_000).join(lines))
    (job_folder.begin(node, JOB) / "logs").write_text(f"0 {tmp_path}/out\n")
    job_folder.end(node, JOB)
    [report] = reports(node)
    assert {line.rank: line.number for line in report.job.lines} == {0: 1, 2: None}
    assert report.job.gaps == [Gap(what=report.job.lines[0].file, why=MIDDLE_NOT_READ)]


def test_a_full_spool_drops_healthy_jobs_before_a_hang(node, monkeypatch):
    monkeypatch.setattr(spool, "MAX_FILES", 3)
    for number in range(6):
        job = JOB._replace(job_id=str(number))
        job_folder.begin(node, job)
        append(node.kernel_log, XID_79 if number == 0 else "")
        job_folder.end(node, job)
        kept = [report.attempt.job_id for report in reports(node)]
    assert len(kept) == 3 and kept[0] == "0"


def test_on_a_shared_node_another_jobs_gpu_does_not_count(node, monkeypatch):
    FakeHost(node.host_root, monkeypatch)
    jobs = [JOB._replace(job_id=str(gpu), gpus=(gpu,)) for gpu in (0, 1)]
    for job in jobs:
        job_folder.begin(node, job)
    append(node.kernel_log, XID_79)
    assert [len(job_folder.end(node, job).kernel) for job in jobs] == [1, 0]


@pytest.mark.parametrize(("failed", "names"), [(False, []), (True, ["gpu-row-remap"])])
def test_nvidia_smi_is_not_run_after_a_healthy_job(node, monkeypatch, failed, names):
    FakeHost(node.host_root, monkeypatch).nvidia_smi(rows="No, Yes")
    job_folder.begin(node, JOB)
    job_folder.end(node, JOB, failed)
    assert [check.name for check in reports(node)[0].host.checks] == names


def test_a_broken_known_issue_costs_no_evidence(node, tmp_path):
    (tmp_path / "bad.toml").write_text("patterns = 3")
    shutil.copy(SAMPLES / "stuck-loader/nccl_trace_rank_0", job_folder.begin(node, JOB))
    job_folder.end(node, JOB)
    collect_ended(node, spool.Spool(node.state_dir), site_issues=tmp_path)
    [report] = reports(node)
    assert len(report.job.dumps) == 1 and "bad.toml: patterns" in report.host.gaps[0].why


def test_a_job_with_no_prolog_gets_the_devices_records_from_its_start_on(node, monkeypatch):
    now_us = int(time.monotonic() * 1e6)
    lines = [(now_us - 5_000_000, XID_79.replace("79", "48")), (now_us - 1_000_000, XID_79)]
    ring = [(n, f"4,{n},{at},-;{line}".encode()) for n, (at, line) in enumerate(lines)]
    monkeypatch.setattr(kmsg, "_records", lambda _: iter(ring))
    node = replace(node, kernel_log=Path(os.devnull))
    started_at = time.time() - 3
    record = job_folder.end(node, JOB, started_at=lambda: started_at)
    assert ([event.code for event in record.kernel], record.started_at) == (["Xid 79"], started_at)
    undated = job_folder.end(node, JOB, started_at=lambda: None)
    assert undated.kernel == () and "the scheduler did not give its time" in undated.kernel_problem


def test_a_requeued_job_with_no_prolog_is_reported_only_if_it_saw_a_fault(node):
    requeued = JOB._replace(restart=1)
    assert job_folder.end(node, requeued) is None
    append(node.kernel_log, XID_79)
    record = job_folder.end(node, requeued, started_at=lambda: time.time() - 60)
    assert [event.code for event in record.kernel] == ["Xid 79"]


@pytest.mark.parametrize(("failed", "names"), [(None, ["gpu-row-remap"]), (False, [])])
def test_with_no_exit_code_a_crash_in_the_log_gets_the_gpus_checked(
    node, tmp_path, monkeypatch, failed, names
):
    FakeHost(node.host_root, monkeypatch).nvidia_smi(rows="No, Yes")
    (tmp_path / "out").write_text("srun: error: n1: task 0: Segmentation fault (core dumped)\n")
    (job_folder.begin(node, JOB) / "logs").write_text(f"0 {tmp_path}/out\n")
    job_folder.end(node, JOB, failed)
    assert [check.name for check in reports(node)[0].host.checks] == names


def test_a_job_with_no_prolog_is_not_given_an_earlier_boots_fault(node, monkeypatch):
    job_folder.end(node, JOB)
    append(node.kernel_log, XID_79)
    monkeypatch.setattr(kmsg, "boot_id", lambda: "after the repair")
    record = job_folder.end(node, JOB, started_at=lambda: time.time() - 60)
    assert record.kernel == () and "nor an earlier job's end" in record.kernel_problem


def test_a_folder_whose_record_is_damaged_is_removed(node):
    job_folder.begin(node, JOB)
    job_folder.end(node, JOB)
    [folder] = job_folder.ended_folders(node)
    (folder / job_folder.RECORD).write_text('{"job": [')
    assert (reports(node), job_folder.ended_folders(node)) == ([], [])


def test_a_report_gives_the_jobs_gpus_and_its_time_to_the_first_collective(node):
    job = JOB._replace(gpus=(0, 1, 5))
    folder = job_folder.begin(node, job).parent
    record = job_folder.JobRecord.load(folder)
    record._replace(started_at=record.started_at - 100).save(folder)
    (folder / job_folder.PULSE_FOLDER).mkdir()
    (mark := folder / job_folder.PULSE_FOLDER / "first-collective-1").touch()
    os.utime(mark, (0, record.started_at - 60))
    job_folder.end(node, job)
    [report] = reports(node)
    assert (report.gpus, report.start_up_s) == (3, pytest.approx(40))
