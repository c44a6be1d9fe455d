"""The service's background work, such as analysing, sending messages and pruning.

Only the replica that holds the leader lock does it, so that nothing is done twice. The exceptions
look after what each replica gathers for itself: its sightings, and the reports that it has parsed.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from triage.service import coverage, retention
from triage.service.context import Context
from triage.service.healing import progress, stalled_jobs
from triage.service.history import digest, restarts
from triage.service.incidents import analysis
from triage.service.leader import LeaderLock
from triage.service.live import judging
from triage.service.notify import outbox
from triage.service.quarantine import apply_policy, burn_ins
from triage.util.errors import TriageError
from triage.util.periodic import start_periodic

_LOCK_POLL_S = 1
_SHUTDOWN_WAIT_S = 10

log = logging.getLogger(__name__)


@contextmanager
def running(context: Context, messenger: outbox.Messenger) -> Iterator[None]:
    """Run the workers while the block runs.

    Each has a thread of its own, so that a slow Slack never delays a verdict.
    """
    lock = LeaderLock(context)
    stop = threading.Event()

    def start(name: str, work: Callable[[], None], interval_s: float) -> threading.Thread:
        return start_periodic(name, lambda: _as_leader(work, lock, stop), interval_s, stop=stop)

    silence_poll_s = min(context.settings.service.report_deadline_s / 2, 30)
    forget_old = context.parsed_reports.forget_old
    threads = [
        start("analysing", lambda: analysis.analyse_due(context, lock.held), 0.2),
        start("judging running jobs", lambda: judging.judge_due(context, lock.held), 0.5),
        start("deciding on stuck jobs", lambda: stalled_jobs.on_confirmed_stalls(context), 0.5),
        start("reviewing actions on jobs", lambda: progress.review(context), 2),
        start("reviewing burn-ins", lambda: burn_ins.give_up_on_overdue(context), 10),
        start("sending messages", lambda: outbox.send_due(context, messenger, lock.held), 0.2),
        start("evaluating strikes", lambda: apply_policy.evaluate_strikes(context), 1),
        start("looking for silent nodes", lambda: coverage.raise_alarms(context), silence_poll_s),
        start("timing restarts", lambda: restarts.note_restarts(context), 15),
        start("writing the digest", lambda: digest.write_if_due(context), 600),
        start("pruning", lambda: retention.prune(context), 600),
        start_periodic("storing sightings", lambda: _store_sightings(context), 1, stop=stop),
        start_periodic("forgetting parsed reports", forget_old, 10, stop=stop),
    ]
    yield
    stop.set()
    try:
        _store_sightings(context)  # Those of the last second are still in memory.
    except TriageError as error:
        log.warning("the last sightings of nodes were not stored: %s", error)
    for thread in threads:
        thread.join(_SHUTDOWN_WAIT_S)


def _as_leader(work: Callable[[], None], lock: LeaderLock, stop: threading.Event) -> None:
    """Wait until this replica is the leader, and then do the work once."""
    with _expecting_outages():
        while not lock.held():
            if stop.wait(_LOCK_POLL_S):
                return
        work()


def _store_sightings(context: Context) -> None:
    with _expecting_outages():
        context.sightings.store()


@contextmanager
def _expecting_outages() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        # An outage is no bug. SQLAlchemy's own message would also quote the statement's values.
        raise TriageError(f"the database said: {error.orig}") from error
