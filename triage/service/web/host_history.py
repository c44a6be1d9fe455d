"""All that the service knows about one host, for `quarantine show` and for the host's page."""

from collections.abc import Sequence
from typing import TypeVar

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from triage.model.admin_api import AuditEntry, HostEventView, HostHistory
from triage.policy.strikes import StrikeHistory
from triage.service.context import Context
from triage.service.history import search
from triage.service.quarantine import policy_inputs
from triage.service.quarantine.views import burn_in_view, with_notes
from triage.service.store.tables import (
    ActionRow,
    AuditRow,
    ClusterRow,
    HostEventRow,
    QuarantineRow,
)
from triage.service.web.queries import count

MOST_HOSTS = 100
_PER_LIST = 50

Row = TypeVar("Row")


class HostLists:
    """The queries for one host's lists. Each gives the newest first."""

    def __init__(self, cluster: str, host: str) -> None:
        self.cluster = cluster
        self.host = host
        of_host = {"cluster": cluster, "host": host}
        self.entries = select(QuarantineRow).filter_by(**of_host).order_by(QuarantineRow.id.desc())
        self.log = select(AuditRow).filter_by(**of_host).order_by(AuditRow.id.desc())
        events = select(HostEventRow.id).filter_by(**of_host)
        self.event_ids = events.order_by(HostEventRow.id.desc())
        burn_ins = select(ActionRow).filter_by(cluster=cluster, target=host, kind="burn_in")
        self.burn_ins = burn_ins.order_by(ActionRow.id.desc())
        self.ran_ids = search.of_one_host(cluster, host, blamed_only=False)
        self.blamed_ids = search.of_one_host(cluster, host, blamed_only=True)

    def is_known(self, session: Session) -> bool:
        """Return whether its scheduler lists the host, or it has a history."""
        if self.host in policy_inputs.partitions(session, self.cluster):
            return True
        return any(session.scalar(rows.limit(1)) for rows in (self.entries, self.ran_ids))

    def events(
        self, session: Session, ids: Sequence[int], strikes: StrikeHistory
    ) -> list[HostEventView]:
        counted = {*strikes.counted(self.host, "strike"), *strikes.counted(self.host, "stall")}
        return [
            HostEventView(
                at=event.attempt.ended_at,
                kind=event.kind,
                provenance=event.provenance,
                code=event.code,
                text=event.text,
                job_id=event.attempt.job_id,
                user=event.attempt.user,
                counts=event in counted,
            )
            for event in policy_inputs.events(session, self.cluster, HostEventRow.id.in_(ids))[::-1]
        ]


def of_hosts(
    context: Context, session: Session, hosts: list[str], cluster: str | None
) -> list[HostHistory]:
    """Return each host's history, in every cluster that knows the host."""
    clusters = set(session.scalars(select(ClusterRow.name)))
    clusters.update(session.scalars(select(QuarantineRow.cluster).distinct()))
    if cluster:
        clusters &= {cluster}
    histories = []
    for name in sorted(clusters):
        strikes = policy_inputs.strike_history(context, session, name)
        for host in hosts:
            lists = HostLists(name, host)
            if lists.is_known(session):
                histories.append(_history(session, lists, strikes))
    return histories


def _history(session: Session, lists: HostLists, strikes: StrikeHistory) -> HostHistory:
    def newest(query: Select[Row]) -> Sequence[Row]:
        return session.scalars(query.limit(_PER_LIST)).all()

    # Clients of release 0.1 know no such line, and `burn_ins` says as much.
    log = lists.log.where(AuditRow.what != "test")
    return HostHistory(
        cluster=lists.cluster,
        host=lists.host,
        jobs=strikes.jobs.get(lists.host, 0),
        quarantines=with_notes(session, newest(lists.entries)),
        signs=lists.events(session, newest(lists.event_ids), strikes),
        incidents=search.summaries(session, newest(lists.ran_ids)),
        log=[AuditEntry.model_validate(line, from_attributes=True) for line in newest(log)],
        burn_ins=[burn_in_view(action) for action in newest(lists.burn_ins)],
        totals={
            "quarantines": count(session, lists.entries),
            "signs": count(session, lists.event_ids),
            "incidents": count(session, lists.ran_ids),
            "log": count(session, log),
            "burn_ins": count(session, lists.burn_ins),
        },
    )
