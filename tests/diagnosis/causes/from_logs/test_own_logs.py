"""Tasks and ranks with logs of their own, as nodes collect them and as `analyze` finds them."""

import os
import time

import pytest
import zstandard

from slurm_plugin.task_helper.notes import Output, StepNotes
from tests.support.analysis import analyze, gaps, named
from tests.support.log_lines import cancelled, timeout, traceback, write_job
from triage.diagnosis.diagnose import diagnose
from triage.model.node_report import HostFacts, NodeReport
from triage.node.collect import task_output, user_files
from triage.node.collect.collector import attempt_of
from triage.node.job_folder import JobIdentity, JobRecord
from triage.readers.job_files import JobFileReader
from triage.readers.known_issues.catalogue import Catalogue
from triage.service.incidents.merge_reports import merge_reports

TIMED_OUT = "RuntimeError: [gloo/unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation"
PEER_LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [::1]:4535"
BUG = "KeyError: 'label'"
MOVED = (
    "ENV[TORCH_FR_DUMP_TEMP_FILE] = /a/rank_ will be overridden to ./out/rank_ based on job config"
)


def raises(rank, error):
    return traceback(error, f"[rank{rank}]: ") + "\n"


def submitit_says(text):
    return f"submitit WARNING (2026-12-25 03:20:00,900) - {text}\n"


def submitit_run(folder, errors):
    """Append a run of one task on each host. A task whose error is None has lost that file."""
    for task, text in enumerate(errors):
        place = f"hostname=n{task}, local_rank=0(1), node={task}(4), global_rank={task}(4)"
        with open(folder / f"7_{task}_log.out", "a") as out:
            out.write(submitit_says(f"Starting with JobEnvironment(job_id=7, {place})"))
        if text is not None:
            with open(folder / f"7_{task}_log.err", "a") as err:
                err.write(text)
    return folder


def all_but(culprit, error, own):
    return [own if rank == culprit else raises(rank, error) for rank in range(4)]


@pytest.mark.parametrize("own", ["", "a warning\n", submitit_says("Bypassing signal SIGTERM")])
@pytest.mark.parametrize("culprit", [0, 3])
def test_the_one_submitit_task_that_did_not_time_out_has_stalled(tmp_path, culprit, own):
    verdict = analyze(submitit_run(tmp_path, all_but(culprit, TIMED_OUT, own)))
    assert (named(verdict), verdict.culprit_hosts) == (("rank_stalled", [culprit]), [f"n{culprit}"])


def test_a_task_whose_file_is_lost_may_have_timed_out_too(tmp_path):
    verdict = analyze(submitit_run(tmp_path, all_but(2, TIMED_OUT, None)))
    assert (named(verdict), verdict.candidate_ranks) == (("undetermined", []), [2])


def test_a_task_that_ran_several_ranks_is_not_taken_for_one(tmp_path):
    errors = [raises(0, TIMED_OUT), raises(2, TIMED_OUT), "", raises(6, TIMED_OUT)]
    assert named(analyze(submitit_run(tmp_path, errors))) == ("undetermined", [])


def test_a_preempted_run_hides_nothing_of_the_next(tmp_path):
    preempted = submitit_says("Caught signal SIGUSR2 on n0: this job is preempted.")
    submitit_run(tmp_path, [preempted + raises(rank, PEER_LOST) * (rank > 0) for rank in range(4)])
    assert named(analyze(tmp_path)) == ("none", [])
    errors = ["step 1\n" + text for text in all_but(2, PEER_LOST, raises(2, BUG))]
    assert named(analyze(submitit_run(tmp_path, errors))) == ("rank_died", [2])


def test_what_a_cancel_makes_a_task_raise_is_no_fault(tmp_path):
    lost_its_workers = raises(2, "RuntimeError: Pin memory thread exited unexpectedly")
    bypass = submitit_says("Bypassing signal SIGTERM")
    errors = [bypass + text for text in all_but(2, PEER_LOST, lost_its_workers)]
    errors[0] = f"{cancelled()}\n{errors[0]}"
    assert named(analyze(submitit_run(tmp_path, errors))) == ("none", [])


def test_analyze_says_where_a_trainer_has_put_its_dumps(tmp_path):
    verdict = analyze(write_job(tmp_path, [MOVED, *map(timeout, range(4))]))
    assert gaps(verdict)["the dumps"] == "the program changed their path to ./out/rank_"
    assert "Their names begin with ./out/rank_." in str(verdict.advice)


class Job:
    """A job whose nodes' notes are written by hand, and then collected and merged as usual."""

    def __init__(self, folder, nodes):
        self.folder = folder
        self.notes = {node: StepNotes(index, len(nodes)) for index, node in enumerate(nodes)}
        self.started_at = time.time() - 1

    def writes(self, node, name, text, span=(0, 60), **writer):
        path = self.folder / name
        with open(path, "a") as file:
            file.write(text)
        opened_at, closed_at = (self.started_at + seconds for seconds in span)
        output = Output(str(path), opened_at, path.stat().st_ino, 0)
        vars(output).update(closed_at=closed_at, **writer)
        self.notes[node].outputs.append(output)
        return path

    def evidence(self):
        return merge_reports(map(self._report, self.notes), list(self.notes))

    def verdict(self):
        return diagnose(self.evidence())

    def _report(self, node):
        step = self.folder / node / "user/step0"
        step.mkdir(parents=True, exist_ok=True)
        self.notes[node].save(step, unless="")
        identity = JobIdentity(node, "7", 0, "researcher", os.getuid(), os.getgid())
        record = JobRecord(identity, self.started_at, "boot", ended_at=time.time())
        reader = JobFileReader(Catalogue(), on_node=True)
        facts, _ = user_files.read(self.folder / node, record, reader)
        report = NodeReport(node=node, attempt=attempt_of(record), job=facts, host=HostFacts())
        return zstandard.compress(report.model_dump_json().encode())


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, ["n0", "n1", "n2", "n3"])


def write_ranks(job, texts, run="", span=(0, 60)):
    return [
        job.writes(f"n{rank}", f"{run}{rank}.log", text, span, rank=rank, world_size=4)
        for rank, text in enumerate(texts)
    ]


def test_what_tee_repeats_counts_once_and_keeps_its_rank(job):
    texts = all_but(2, PEER_LOST, traceback(BUG) + "\n")
    write_ranks(job, texts)
    copies = [f"[default0]:{line}\n" for text in texts for line in text.splitlines()]
    job.writes("n0", "job.out", "".join(copies))
    told = [(line.kind, line.rank) for line in job.evidence().lines if line.kind != "identity"]
    assert sorted(told) == [("exception", 2), ("peer_lost", 0), ("peer_lost", 1), ("peer_lost", 3)]
    assert named(job.verdict()) == ("rank_died", [2])


def test_a_file_that_all_nodes_append_to_is_read_once_and_is_no_tasks_own(job):
    for task, text in enumerate(all_but(2, PEER_LOST, traceback(BUG) + "\n")):
        job.writes(f"n{task}", "all.log", text, task=task, task_count=4)
    evidence = job.evidence()
    assert evidence.logs_read == 1 and len(evidence.lines) == 4
    assert {(line.file, line.task) for line in evidence.lines} == {("all.log", None)}


def test_only_the_last_restart_that_failed_counts_on_every_node(job):
    write_ranks(job, all_but(2, PEER_LOST, raises(2, BUG)), "first-", (0, 10))
    write_ranks(job, all_but(1, TIMED_OUT, ""), "second-", (12, 20))
    write_ranks(job, ["done\n"] * 4, "third-", (22, 30))
    verdict = job.verdict()
    assert (named(verdict), verdict.culprit_hosts) == (("rank_stalled", [1]), ["n1"])
    assert gaps(verdict) == {
        "all ranks": "no usable dump",
        "first-0.log and 3 more": "set aside as another step or restart, which also failed",
    }


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda path: path.unlink(), "No such file or directory"),
        (
            lambda path: (path.rename(f"{path}.old"), path.symlink_to(f"{path}.old")),
            "another file has its name on the node",
        ),
    ],
)
def test_a_log_that_cannot_be_used_is_a_gap_and_its_ranks_silence_shows_nothing(job, spoil, why):
    path = write_ranks(job, all_but(2, TIMED_OUT, ""))[2]
    spoil(path)
    verdict = job.verdict()
    assert named(verdict) == ("undetermined", [])
    assert gaps(verdict)[f"n2:{path}"] == f"the job wrote to it, but it cannot be used: {why}"


def test_a_death_whose_log_is_missing_is_no_mark_on_its_host(job):
    write_ranks(job, all_but(2, PEER_LOST, raises(2, BUG)))[2].unlink()
    job.writes("n2", "launcher.log", "")
    verdict = job.verdict()
    assert named(verdict) == ("rank_died", [2])
    assert not verdict.findings[0].died_silently


def test_past_the_limit_the_newest_logs_are_read_and_a_gap_says_so(job, monkeypatch):
    monkeypatch.setattr(task_output, "MAX_TASK_LOGS", 2)
    for rank in range(3):
        job.writes("n0", f"{rank}.log", raises(rank, TIMED_OUT), (rank, 60))
    evidence = job.evidence()
    assert {line.file for line in evidence.lines} == {"1.log", "2.log"}
    assert gaps(evidence) == {
        "n0": "the job wrote more than the limit of 2 logs; the newest were read"
    }


def test_a_watchdog_that_left_no_dump_brings_the_settings_for_old_torch(job):
    job.writes("n0", "job.out", "\n".join(map(timeout, range(4))))
    advice = str(job.verdict().advice)
    assert "TORCH_NCCL_TRACE_BUFFER_SIZE=2000" in advice and "old_torch = true" in advice


def test_moved_dumps_that_are_not_found_are_explained_and_no_node_counts_as_having_none(job):
    job.writes("n0", "job.out", "\n".join([MOVED, *map(timeout, range(4))]))
    verdict = job.verdict()
    assert gaps(verdict)["the dumps"] == (
        "the program changed their path to ./out/rank_, and most were not found there"
    )
    assert "--comm.save_traces_folder=" in str(verdict.advice)
    assert "old_torch" not in str(verdict.advice)
    assert job.evidence().complete_nodes == set()
