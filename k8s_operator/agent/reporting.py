"""Decide when the container runs of a job make a report, and set them aside for the collector.

A run is first claimed by an attempt that the operator has ended. It is reported a little later, and
if it was still running then, once more when it ends.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from k8s_operator import names
from k8s_operator.agent.collector import NOBODY, Part, Parts
from k8s_operator.agent.container_run import RunEvidence, RunState
from k8s_operator.job_attempt import ADOPTED_AFTER_S, JobAttempt, RunPlacement
from triage.model.node_report import Attempt
from triage.node.job_folder import JobIdentity, JobRecord
from triage.readers.stack import is_stack

# How long a report waits for the job's other containers to end, and to write their dumps.
SURVIVORS_WAIT_S = 10
# A survivor's timeout that ends it only amends its report. If it lives this long, it is a new hang.
STILL_ALIVE_S = 90
# A timeout that no attempt has claimed after this long is reported without the operator.
NO_OPERATOR_S = 900
_OUTLIVED_CANCEL_S = 300
_BEHIND_SSHD = (
    "sshd starts the ranks without Flight Recorder's variables; "
    f'give the pod the annotation {names.PATCH_SSHD}: "true"'
)


def claim(runs: dict[str, RunEvidence], attempts: Iterable[JobAttempt]) -> None:
    """Join each of this node's runs to the ended attempt that it belongs to."""
    ended = [attempt for attempt in attempts if attempt.phase == "ended"]
    ended.sort(key=lambda attempt: attempt.restart)
    for attempt in ended:
        here = {run_id: place for run_id, place in attempt.members.items() if run_id in runs}
        for run in (runs[run_id] for run_id in here):
            if _may_join(run.state, attempt):
                _join(run, attempt, here)
    for run in [run for run in runs.values() if run.is_unlisted and run.state.attempt is None]:
        if missed_by := next((a for a in ended if _ran_until_its_end(run.state, a)), None):
            _join(run, missed_by, here={})


def wants_alarm(state: RunState, now: float) -> bool:
    """Return whether a container shows a timeout that no ended attempt accounts for."""
    if state.first_timeout_at is None:
        return False
    if state.ended_at is not None:
        # A failure ends the attempt by itself. But a launcher may exit with 0 after its job has
        # failed, and leave its workers running.
        has_succeeded = state.run.ended_at is not None and not state.run.failed
        return state.pod.member.is_launcher and has_succeeded and state.attempt is None
    if state.attempt is None:
        return True
    is_long_after_attempt = state.first_timeout_at - state.claimed_at > ADOPTED_AFTER_S
    return is_long_after_attempt or now - state.first_timeout_at > STILL_ALIVE_S


def due(runs: Iterable[RunEvidence], now: float) -> Iterator[tuple[Attempt, list[RunEvidence]]]:
    """Yield each attempt that should be reported on now, with its runs on this node."""
    by_attempt: dict[str, list[RunEvidence]] = defaultdict(list)
    for run in runs:
        # Runs that no attempt has claimed are grouped by their job.
        by_attempt[run.state.attempt.name if run.state.attempt else run.state.pod.group].append(run)
    for together in by_attempt.values():
        states = [run.state for run in together]
        attempt = states[0].attempt
        if attempt is None:
            timeouts = [state.first_timeout_at for state in states if state.first_timeout_at]
            if timeouts and now - min(timeouts) > NO_OPERATOR_S:
                yield _keyless_attempt(states, now), together
        elif _is_report_due(states, now):
            yield attempt.attempt(), together


def set_aside(state_dir: Path, attempt: Attempt, runs: Sequence[RunEvidence]) -> None:
    """Put the runs' evidence in an ended job folder, which the collector turns into a report."""
    # The name becomes the report's id. It ascends, because a later report amends an earlier one.
    name = f"{time.time_ns():016x}{os.urandom(8).hex()}"
    draft = state_dir / "drafts" / name
    states = [run.state for run in runs]
    for index, run in enumerate(runs):
        run.hand_over(draft / str(index))
    (draft / "parts.json").write_text(_parts(states).model_dump_json())
    _record(attempt, states).save(draft)
    if os.geteuid() == 0:  # The collector reads these files as the user nobody.
        for path in [draft, *draft.rglob("*")]:
            os.chown(path, NOBODY, NOBODY)
    draft.chmod(0o700)
    draft.rename(state_dir / "ended" / name)
    for run in runs:
        run.state.first_timeout_at = None
        run.state.reported = "all" if run.state.closed else "so far"
        run.save()
    # After a keyless report the evidence is kept, since the operator may still claim the runs.
    if attempt.key and all(state.closed for state in states):
        for run in runs:
            run.discard_reported()


def _join(run: RunEvidence, attempt: JobAttempt, here: dict[str, RunPlacement]) -> None:
    # Only a launcher needs to know every pod, since its log holds the others' lines.
    places = attempt.members if run.state.pod.member.relays_logs else here
    run.join(attempt.model_copy(update={"runs": places, "survivors": {}, "succeeded": []}))
    if not attempt.cancelled and run.state.ended_at is None:
        run.ask_for_dumps()
    run.save()


def _ran_until_its_end(state: RunState, attempt: JobAttempt) -> bool:
    """Return whether a run belongs to an attempt that does not list it.

    An operator that was down cannot list a pod that came and went meanwhile. That is most often the
    stuck rank's, since a failed Job keeps its failed pods and deletes the rest.
    """
    if state.pod.group != attempt.group or state.run.started_at >= attempt.ended_at:
        return False
    return 0 <= (state.ended_at or 0) - attempt.ended_at < ADOPTED_AFTER_S


def _may_join(state: RunState, attempt: JobAttempt) -> bool:
    """Return whether the run is unclaimed, or has outlived an attempt that came before this one."""
    if state.attempt is None:
        return True
    is_later = attempt.name != state.attempt.name and attempt.ended_at >= state.attempt.ended_at
    return is_later and state.reported == "so far"


def _is_report_due(states: Sequence[RunState], now: float) -> bool:
    if all(state.closed and state.reported == "nothing" for state in states):
        return True
    for state in states:
        if state.reported == "nothing" and now - state.claimed_at > SURVIVORS_WAIT_S:
            return True
        # An amendment always waits, in case a later attempt is about to claim the run.
        needs_amendment = state.closed and state.reported == "so far"
        if needs_amendment and now - (state.ended_at or 0) > SURVIVORS_WAIT_S:
            return True
    return False


def _keyless_attempt(states: Sequence[RunState], now: float) -> Attempt:
    """Describe an attempt that the operator has not named. It ended at its first timeout."""
    pod = states[0].pod
    return Attempt(
        job_id=pod.job_id,
        restart=0,
        user=pod.namespace,
        started_at=min(state.run.started_at for state in states),
        ended_at=min(state.first_timeout_at or now for state in states),
    )


def _parts(states: Sequence[RunState]) -> Parts:
    attempts = [state.attempt for state in states if state.attempt]
    was_cancelled = any(attempt.cancelled for attempt in attempts)
    return Parts(
        cancelled=was_cancelled and not any(map(_outlived_cancel, states)),
        nodes={place.pod: place.node for a in attempts for place in a.runs.values()},
        parts=[
            Part(
                pod=state.pod.name,
                container=state.run.container,
                runs_ranks=state.pod.member.runs_ranks,
                out_of_memory=state.run.out_of_memory,
                problems=_problems(state),
                had_dump_folder=state.had_dump_folder,
                is_launcher=state.pod.member.is_launcher,
            )
            for state in states
        ],
    )


def _problems(state: RunState) -> dict[str, str]:
    """Return what is missing from the run's evidence, each with the reason."""
    container = state.run.container
    has_dumps = not all(map(is_stack, state.copied))
    if container in state.pod.behind_sshd and not has_dumps:
        return state.problems | {f"{container}_rank_*": _BEHIND_SSHD}
    return state.problems


def _outlived_cancel(state: RunState) -> bool:
    """Return whether the run went on long after some of its job's pods were deleted."""
    attempt_ended_at = state.attempt.ended_at if state.attempt else 0
    return (state.run.ended_at or 0) - attempt_ended_at > _OUTLIVED_CANCEL_S


def _record(attempt: Attempt, states: Sequence[RunState]) -> JobRecord:
    """Describe the runs as one job on this node, as the Slurm hooks would."""
    first = min(states, key=lambda state: state.run.started_at)
    # Many jobs share a node, and one that succeeded was not harmed by another's GPU.
    harmed = [s for s in states if s.run.failed or s.run.ended_at is None]
    events = {event.text: event for state in harmed for event in state.kernel}
    return JobRecord(
        JobIdentity(first.pod.node, attempt.job_id, attempt.restart, attempt.user, NOBODY, NOBODY),
        started_at=attempt.started_at,
        boot_id=first.boot_id,
        kernel_problem=first.kernel_problem,
        links=None if first.kernel_problem else first.links,
        ended_at=attempt.ended_at,
        failed=any(state.run.failed for state in states),
        kernel=tuple(events.values())[:500],
        key=attempt.key,
        first_collective_at=max(
            filter(None, (s.first_collective_at for s in states)), default=None
        ),
    )
