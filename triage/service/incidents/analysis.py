"""Analyse each attempt that is due, and pass its verdict to the policies and to its owner.

A worker in workers.py calls `analyse_due`. intake.py decides when an attempt is due.
"""

import dataclasses
import logging
from collections.abc import Callable

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.live.final_verdict import final_verdict
from triage.model.evidence import Evidence
from triage.model.facts.gap import Gap
from triage.model.verdict import Verdict
from triage.policy.cluster_events import attempts_in_cluster_events
from triage.service.context import Context
from triage.service.healing import ended_jobs
from triage.service.history import costs, index
from triage.service.incidents.attempt_evidence import StoredEvidence
from triage.service.incidents.crash_loops import first_incident_of_loop
from triage.service.live.endings import LastAlarm
from triage.service.notify import alarms
from triage.service.notify.owners import tell_owner
from triage.service.quarantine import apply_policy, policy_inputs
from triage.service.store.tables import AttemptRow

_RETRY_S = 60

log = logging.getLogger(__name__)


def analyse_due(context: Context, is_leader: Callable[[], bool] = lambda: True) -> None:
    """Analyse the attempts that are due, for as long as this replica is the leader."""
    with context.database.reading() as session:
        due = select(AttemptRow.id).where(AttemptRow.due_at <= context.clock.now())
        ids = session.scalars(due.order_by(AttemptRow.due_at)).all()
    for attempt_id in ids:
        if not is_leader():
            return
        try:
            with context.garbage.collected_after():
                _analyse(context, attempt_id)
        except OperationalError:
            raise  # The database is down. The attempt is still due when it is back.
        except Exception:  # One attempt must not hold up the rest.
            log.exception("attempt %d could not be analysed, and will be tried again", attempt_id)
            with context.database.transaction() as session:
                session.get_one(AttemptRow, attempt_id).due_at = context.clock.now() + _RETRY_S


def _analyse(context: Context, attempt_id: int) -> None:
    """Read the attempt's reports, diagnose them, and store the verdict.

    The diagnosis runs between two transactions, since it can take seconds for a large job.
    """
    with context.database.reading() as session:
        before = session.get_one(AttemptRow, attempt_id)
        stored = StoredEvidence.of(session, before)
        alarm = LastAlarm.of(session, before)
    evidence = stored.assemble(context.parsed_reports)
    # If only an alarm has made the attempt due, its reports hold no sign of a hang to diagnose.
    post_mortem = _diagnose_safely(evidence) if before.notable else None
    outcome = alarm.outcome(evidence, post_mortem) if alarm else None
    live = alarm.verdict if alarm and outcome == "ended the job" else None
    verdict = final_verdict(live, post_mortem) if live else post_mortem
    times = costs.times_in(evidence, before.started_at, before.ended_at)
    with context.database.transaction() as session:
        row = session.get_one(AttemptRow, attempt_id)
        if row.analysed_at != before.analysed_at:
            return  # Another replica has become the leader meanwhile, and analysed it.
        if row.revision == before.revision:  # If more evidence came meanwhile, it stays due.
            row.due_at = None
        row.analysed_at = context.clock.now()
        if alarm and outcome:
            alarm.settle(context, session, row, outcome)
        if verdict is None:
            return
        row.cause = verdict.cause
        row.summary = verdict.summary
        row.verdict = verdict.model_dump_json()
        if live or verdict.cause != "none":
            row.is_incident = True
        if row.is_incident:
            fields = {"incident": row.id, "job": row.job_id, "cause": verdict.cause}
            log.info("incident %(incident)d, job %(job)s: %(cause)s", fields)
            row.blamed_hosts = sorted({*verdict.culprit_hosts, *verdict.suspect_hosts})
            row.loop_id = row.loop_id or first_incident_of_loop(session, row, verdict.signature)
            if post_mortem:  # Nothing that a snapshot showed may count against a host.
                _apply_policy(context, session, row, post_mortem, evidence)
            index.record(session, row, verdict, times)
            tell_owner(context, session, row)
            ended_jobs.on_incident(context, session, row, verdict, evidence)


def _diagnose_safely(evidence: Evidence) -> Verdict:
    """Diagnose the evidence, and if that fails, try without the dumps and say so in a gap."""
    try:
        return diagnose(evidence)
    except Exception:
        log.exception("the diagnosis failed, and is tried again without the dumps")
        gap = Gap(what="the dumps", why="nccl-triage failed on them; its log says where")
        return diagnose(dataclasses.replace(evidence, dumps=[], gaps=[gap]))


def _apply_policy(
    context: Context, session: Session, row: AttemptRow, verdict: Verdict, evidence: Evidence
) -> None:
    """Apply the policy to an incident's verdict."""
    nodes = {*evidence.nodes, *evidence.kernel}
    events = apply_policy.store_verdict_events(
        context, session, row, verdict, nodes, _faulty_hosts(evidence)
    )
    if not row.may_be_shared:  # Late evidence can show that it had a cause of its own.
        row.cluster_event = False
    _look_for_cluster_event(context, session, row)
    if not row.cluster_event:
        apply_policy.propose_suspects(context, session, row.cluster, events)
    apply_policy.withdraw_unfounded(context, session, row.cluster)


def _faulty_hosts(evidence: Evidence) -> set[str]:
    """Return the hosts whose own kernel log or checks show a fault."""
    hosts = {host for host, events in evidence.kernel.items() if any(e.fatal for e in events)}
    for host, checks in evidence.checks.items():
        if any(check.shows_hardware_fault for check in checks):
            hosts.add(host)
    return hosts


def _look_for_cluster_event(context: Context, session: Session, row: AttemptRow) -> None:
    """Mark the incidents around this one that now form a cluster event, and tell their owners."""
    policy = context.settings.policy
    nearby = policy_inputs.hangs(
        session, row.cluster, row.ended_at - policy.burst_s, row.ended_at + policy.burst_s
    )
    in_event = AttemptRow.id.in_(attempts_in_cluster_events(nearby, policy))
    for member in session.scalars(select(AttemptRow).where(in_event, ~AttemptRow.cluster_event)):
        member.cluster_event = True
        index.note_cluster_event(session, member)
        alarms.job_in_cluster_event(context, session, member)
        tell_owner(context, session, member)
