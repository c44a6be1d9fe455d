"""Start the extra steps that sample a job, and gather what its nodes answer."""

import contextlib
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from slurm_plugin.inspection.answers import Answer, unpack
from slurm_plugin.inspection.running_job import Allocation, find_job
from slurm_plugin.scontrol import scontrol
from triage.model.facts.gap import Gap
from triage.model.rank_samples import NodeSamples
from triage.node.inspection.as_owner import EXTRA_TIME_S
from triage.util.errors import TriageError
from triage.util.ranges import fold_hosts
from triage.util.text import printable

# Slurm ends a whole step if it cannot reach one of its nodes. So the nodes are shared out.
_MOST_STEPS = 8
_START_TIME_S = 10
_MAX_OUTPUT_BYTES = 256 << 20
# srun takes options from many variables, and hands all on to the owner's step. Only these are kept.
_KEPT_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
# Our hooks then look for no output files in the step, and load nothing into it.
_STEPS_VARIABLES = {"NCCL_TRIAGE_FIND_OUTPUT": "0", "NCCL_TRIAGE_CAPTURE": "0"}
_SRUN_OPTIONS = (
    *("--overlap", "--gres=none", "--mem=0", "--cpus-per-task=1", "--cpu-bind=none", "--mpi=none"),
    *("--ntasks-per-node=1", "--kill-on-bad-exit=0", "--wait=0", "--chdir=/", "--input=none"),
    "--job-name=nccl-triage-inspect",
)
# Slurm keeps the worst exit code of a job's steps, so this one's is 0 whatever happens. If the job
# runs out of memory meanwhile, the kernel takes us and not a rank.
_TASK = """
trap 'exit 0' HUP INT TERM
trap '' USR1 USR2
echo 1000 >/proc/self/oom_score_adj
python=$1 limit=$2; shift 2
if [ -x "$python" ]; then set -- "$python" -E -P -m triage.cli "$@"
else set -- nccl-triage "$@"; fi
timeout --foreground --signal=KILL "$limit" "$@" &
wait
exit 0
"""


class _Step(NamedTuple):
    nodes: list[str]
    srun: "subprocess.Popen[bytes]"
    output: IO[bytes]
    errors: IO[bytes]


def sample_job(job: Sequence[Allocation], seconds: int) -> tuple[list[NodeSamples], list[Gap]]:
    """Return the nodes' samples, and gaps for the nodes that gave none."""
    limit_s = seconds + EXTRA_TIME_S + _START_TIME_S
    silent = _not_responding([node for allocation in job for node in allocation.nodes])
    answers = dict.fromkeys(sorted(silent), Answer(error="Slurm says that it does not respond"))
    with contextlib.ExitStack() as cleanup:
        steps = [
            cleanup.enter_context(_running(allocation, nodes, seconds, limit_s))
            for allocation in job
            for nodes in shared_out([node for node in allocation.nodes if node not in silent])
        ]
        deadline = time.monotonic() + limit_s + _START_TIME_S
        for step in steps:
            answers |= _answers_of(step, deadline)
    if not any(answer.samples for answer in answers.values()):
        find_job(job[0].name)  # If the job has ended meanwhile, this says so.
    return gathered(answers, job[0].name)


def shared_out(nodes: list[str]) -> list[list[str]]:
    size = math.ceil(len(nodes) / _MOST_STEPS) or 1
    return [nodes[start : start + size] for start in range(0, len(nodes), size)]


def gathered(answers: dict[str, Answer], job_name: str) -> tuple[list[NodeSamples], list[Gap]]:
    """Raises TriageError if no node has sampled any process."""
    sampled = []
    nodes_by_error: dict[str, list[str]] = defaultdict(list)
    for node, answer in answers.items():
        if answer.samples:
            sampled.append(answer.samples.model_copy(update={"node": node}))
        else:
            nodes_by_error[answer.error].append(node)
    gaps = [
        Gap(what=printable(fold_hosts(nodes), 1000), why=printable(error, 1000))
        for error, nodes in nodes_by_error.items()
    ]
    if any(samples.ranks for samples in sampled):
        return sampled, gaps
    if reasons := gaps + [gap for samples in sampled for gap in samples.gaps]:
        raise TriageError(f"job {job_name} cannot be read. {reasons[0].what}: {reasons[0].why}")
    raise TriageError(f"job {job_name} has no Python process on any of its nodes")


def _not_responding(nodes: list[str]) -> set[str]:
    """A step that cannot start leaves its exit code with the job, so those nodes get none."""
    with contextlib.suppress(TriageError):  # A site may hide its nodes from users.
        shown = scontrol("show", "nodes", fold_hosts(nodes), "--oneliner")
        return set(re.findall(r"^NodeName=(\S+) .*? State=\S*(?:NOT_RESPONDING|\*)", shown, re.M))
    return set()


@contextlib.contextmanager
def _running(job: Allocation, nodes: list[str], seconds: int, limit_s: int) -> Iterator[_Step]:
    where = [*job.srun_options, f"--nodelist={fold_hosts(nodes)}"]
    how_many = [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"]
    task = ["/bin/sh", "-c", _TASK, "nccl-triage", sys.executable, str(limit_s)]
    task += ["slurm", "inspect", "--in-step", f"--seconds={seconds}", job.job_id]
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    is_for_another = os.geteuid() != job.uid
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            srun = subprocess.Popen(
                ["srun", *where, *how_many, *_SRUN_OPTIONS, *task],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd="/",
                env=kept | _STEPS_VARIABLES,
                user=job.uid if is_for_another else None,
                group=job.gid if is_for_another else None,
                extra_groups=[] if is_for_another else None,
                start_new_session=True,  # The owner's process must not share root's terminal.
            )
        except OSError as error:
            raise TriageError(f"srun cannot be run: {error.strerror}") from error
        # If we are interrupted, the step runs to its end. Killing it would give it an exit code.
        yield _Step(nodes, srun, output, errors)


def _answers_of(step: _Step, deadline: float) -> dict[str, Answer]:
    try:
        step.srun.wait(max(deadline - time.monotonic(), 0.1))
        lines = _text_of(step.errors).strip().splitlines()
        said = [line for line in lines if "error" in line.lower()] or lines[-1:]
        why = "it gave no answer" + (f": {printable(said[0], 300)}" if said else "")
    except subprocess.TimeoutExpired:
        step.srun.terminate()  # By now, the tasks that did start have ended by themselves.
        why = "it did not answer in time"
    answers = unpack(_text_of(step.output))
    return {node: answers.get(node, Answer(error=why)) for node in step.nodes}


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MAX_OUTPUT_BYTES).decode(errors="replace")
