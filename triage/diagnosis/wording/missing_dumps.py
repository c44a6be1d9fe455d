"""Say why a job that timed out may have left no dumps, and what to set to get them."""

from collections.abc import Iterator

from triage.diagnosis.state.case import Case
from triage.model.facts.gap import Gap
from triage.model.flight_recorder import (
    BUFFER_SIZE,
    DEFAULT_BUFFER_SIZE,
    DUMP_ON_TIMEOUT,
    DUMP_PREFIX,
)

_KEEP_THE_PATH = f"let it keep the {DUMP_PREFIX.new} that it starts with"
_FOR_TORCHTITAN = (
    f'--comm.save_traces_folder="$(dirname ${DUMP_PREFIX.new})" '
    f'--comm.save_traces_file_prefix="$(basename ${DUMP_PREFIX.new})"'
)


def gaps(case: Case) -> Iterator[Gap]:
    if path := _moved_to(case):
        why = f"the program changed their path to {path}"
        if case.evidence.collected:
            why += ", and most were not found there"
        yield Gap(what="the dumps", why=why)


def advice(case: Case) -> Iterator[str]:
    evidence = case.evidence
    if path := _moved_to(case):
        if evidence.collected:
            yield (
                "The program sets its own dump path. To have its dumps collected, "
                f"{_KEEP_THE_PATH}. For torchtitan, pass {_FOR_TORCHTITAN}."
            )
        else:
            yield f"Add the job's dumps, if there are any. Their names begin with {path}."
    elif evidence.collected and not evidence.dumps and case.logs.counts["timeout"]:
        # Gloo raises its timeouts in the caller, and has no watchdog that would dump.
        if any(line.work or line.stack_id is None for line in case.logs.of_kind["timeout"]):
            yield (
                "No rank left a dump. If the job's torch is older than 2.8, set "
                f"{BUFFER_SIZE.old}={DEFAULT_BUFFER_SIZE}, {DUMP_ON_TIMEOUT}=1 and "
                f"{DUMP_PREFIX.old}=${DUMP_PREFIX.new} in the job, or ask the admins to set "
                "old_torch = true."
            )
        yield (
            "Dumps are not found under a path that the program sets inside its process. "
            f"If yours does that, {_KEEP_THE_PATH}."
        )


def _moved_to(case: Case) -> str | None:
    """Return the path that the program chose, if dumps were due and most of them are missing."""
    most_are_missing = 2 * len(case.evidence.dumps) <= case.job.world_size
    if case.evidence.dump_paths and case.logs.counts["timeout"] and most_are_missing:
        return case.evidence.dump_paths[-1][:500]
    return None
