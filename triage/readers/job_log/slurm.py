"""Follow what srun and slurmstepd write in a job's log: lost nodes, cancels and ended tasks.

These are the steps of messages/slurm.toml that are no LineKind:

    step_ending   Slurm has begun to end the step. From here on, it is Slurm that kills the tasks.
    step_failed   The same, where Slurm says that a task has failed.
    tasks_ended   One or more tasks have exited with an error, or died of a signal.
    tasks_running srun lists the tasks that still live, as it does before it ends them.
"""

import itertools
import re
import signal

from triage.readers.job_log.fragments import Fragment
from triage.readers.job_log.launchers import kind_of_ending, with_signal_restored
from triage.readers.job_log.messages.catalogue import Recognised
from triage.readers.job_log.parsed import Fact, fact_of
from triage.util.ranges import MAX_RANKS, rank_runs

EXCLUDE_OPTION = "on Slurm, --exclude="
_MOST_TASKS_IN_A_LINE = 64
_LINE_KINDS = {"step_ending": "noise", "step_failed": "failure"}
_JOB_ID = re.compile(r"(?:\*\*\* (?:JOB|STEP) |StepId=)(\d{1,12})\b")


class Slurm:
    """A parser for one log."""

    def __init__(self) -> None:
        self._step_is_ending = False
        self._ended: set[tuple[str | None, int]] = set()  # The step's tasks, each with its host.

    def begin_attempt(self) -> None:
        self._step_is_ending = False

    def parse(self, found: Recognised, fragment: Fragment) -> list[Fact]:
        fields = fact_of(found)
        kind = fields["kind"]
        if kind == "tasks_ended":
            return self._endings(fields, _tasks(found.captures.groups["tasks"]))
        if kind == "tasks_running":
            tasks = _tasks(found.captures.groups["tasks"])
            return [fields | {"kind": "terminated", "task": task} for task in tasks]
        if job := _JOB_ID.search(fragment.text):
            fields["job_id"] = job[1]
        if kind in ("cancelled", "step_ending", "step_failed"):
            self._step_is_ending = True
        return [fields | {"kind": _LINE_KINDS.get(kind, kind)}]

    def _endings(self, fields: Fact, tasks: list[int]) -> list[Fact]:
        ended = {(fields.get("host"), task) for task in tasks}
        if ended & self._ended:  # A task ends only once, so this is another step's.
            self._step_is_ending = False
            self._ended.clear()
        if len(self._ended) < MAX_RANKS:
            self._ended |= ended
        fields["ended_tasks"] = ended
        exit_code = with_signal_restored(fields["exit_code"])
        kind = kind_of_ending(exit_code)
        if self._step_is_ending or fields["exit_code"] == -signal.SIGTERM:
            return [fields | {"kind": "noise"}]
        fields |= {"kind": kind, "exit_code": exit_code}
        # Whatever kills several tasks at once is no fault of any one of them.
        if not tasks or (kind == "killed" and len(tasks) > 1):
            return [fields | {"task": None}]
        return [fields | {"task": task} for task in tasks]


def _tasks(folded: str) -> list[int]:
    try:
        runs = rank_runs(folded)
    except ValueError:
        return []
    return list(itertools.islice(itertools.chain(*runs), _MOST_TASKS_IN_A_LINE))
