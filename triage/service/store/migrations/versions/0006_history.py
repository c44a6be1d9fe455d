"""Index the incidents for searches and statistics, and keep what they cost.

The stored incidents are indexed too. How long they hung was not kept, so that stays unknown.
"""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_AT_A_TIME = 200
_DAY_S = 86400
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")

_STORED_INCIDENTS = sa.text(
    'SELECT id, cluster, job_id, alias, job_name, "user", ended_at, cause, cluster_event, verdict,'
    " nodes, blamed_hosts FROM attempts WHERE is_incident AND id > :after ORDER BY id LIMIT :limit"
).columns(nodes=sa.JSON, blamed_hosts=sa.JSON)
_REPORTING_NODES = sa.text("SELECT node FROM reports WHERE attempt_id = :id")
# Of a closed entry, only an automatic drain or an admin's own shows when it began.
_DATE_DRAINS = """
    UPDATE quarantines SET drained_at = CASE
        WHEN state = 'drained' THEN changed_at
        WHEN state IN ('releasing', 'released') AND guard IS NULL
            THEN coalesce(decided_at, CASE WHEN rule = 'admin' THEN created_at END)
    END
"""
_TIE_LOG_TO_ENTRIES = """
    UPDATE acts SET quarantine_id = (
        SELECT max(id) FROM quarantines
        WHERE cluster = acts.cluster AND host = acts.host AND created_at <= acts.at
    ) WHERE quarantine_id IS NULL
"""
# Retention goes on from the last time that the service stored, whatever the clock says now.
_MARK_TRUSTED_TIME = """
    INSERT INTO marks (name, at) SELECT 'trusted time', at FROM (
        SELECT touched_at AS at FROM attempts UNION ALL SELECT heard_at FROM clusters
    ) AS stored ORDER BY at DESC LIMIT 1
"""


def upgrade() -> None:
    _add_columns()
    _index_stored_incidents(*_create_incident_tables())
    op.create_table(
        "marks",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_table(
        "form_results",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False, index=True),
        sa.Column("result", sa.String(), nullable=False),
    )
    for statement in (_DATE_DRAINS, _TIE_LOG_TO_ENTRIES, _MARK_TRUSTED_TIME):
        op.execute(statement)


def _add_columns() -> None:
    for table in ("attempts", "reports", "quarantines"):
        op.add_column(table, sa.Column("gpus", sa.Integer(), nullable=True))
    op.add_column("attempts", sa.Column("start_up_s", sa.Double(), nullable=True))
    op.add_column("quarantines", sa.Column("drained_at", sa.Double(), nullable=True))
    op.add_column(
        "messages", sa.Column("is_urgent", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_index("attempts_by_user", "attempts", ["cluster", "user", "ended_at"])
    op.create_index("attempts_by_end", "attempts", ["may_be_shared", "cluster", "ended_at"])
    op.create_index("ix_attempts_touched_at", "attempts", ["touched_at"])
    op.create_index("job_counts_by_host", "job_counts", ["cluster", "host", "day", "jobs"])


def _create_incident_tables() -> tuple[sa.Table, sa.Table]:
    texts = ["cluster", "user", "cause", "side", "call_site", "gpu_source"]
    texts += ["user_key", "job_key", "alias_key", "name_key"]
    incidents = op.create_table(
        "incidents",
        _key_into("attempts.id", "id"),
        sa.Column("ended_at", sa.Double(), nullable=False, index=True),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=True),
        sa.Column("hung_s", sa.Double(), nullable=True),
        sa.Column("saved_s", sa.Double(), nullable=False),
        sa.Column("was_restarted", sa.Boolean(), nullable=False),
        sa.Column("restart_s", sa.Double(), nullable=True),
        *(sa.Column(name, sa.String(), nullable=False) for name in texts),
    )
    hosts = op.create_table(
        "incident_hosts",
        _key_into("incidents.id", "incident_id"),
        sa.Column("host", sa.String(), primary_key=True),
        sa.Column("host_key", sa.String(), nullable=False),
        sa.Column("is_blamed", sa.Boolean(), nullable=False),
    )
    by_host = ["host_key", "is_blamed", "incident_id"]
    by_blame = ["incident_id", "is_blamed", "host"]
    op.create_index("incident_hosts_by_host", "incident_hosts", by_host)
    op.create_index("incident_hosts_by_blame", "incident_hosts", by_blame)
    summed = ["day", "cluster", "gpus", "hung_s", "restart_s"]
    op.create_index("incidents_by_cause", "incidents", ["cause", "side", *summed])
    op.create_index("incidents_by_user", "incidents", ["user", "side", *summed])
    op.create_index("incidents_by_call_site", "incidents", ["call_site", "user", *summed])
    return incidents, hosts


def _key_into(target: str, name: str) -> sa.Column[int]:
    return sa.Column(
        name, sa.Integer(), sa.ForeignKey(target, ondelete="CASCADE"), primary_key=True
    )


def _index_stored_incidents(incidents: sa.Table, hosts: sa.Table) -> None:
    database = op.get_bind()
    after = 0
    while batch := database.execute(_STORED_INCIDENTS, {"after": after, "limit": _AT_A_TIME}).all():
        op.bulk_insert(incidents, [_incident(attempt) for attempt in batch])
        for attempt in batch:
            reporting = database.scalars(_REPORTING_NODES, {"id": attempt.id})
            op.bulk_insert(hosts, _hosts(attempt, {*reporting, *(attempt.nodes or ())}))
        after = batch[-1].id


def _incident(attempt: sa.Row[Any]) -> dict[str, object]:
    verdict = json.loads(attempt.verdict)
    findings = verdict.get("findings")
    ranks = verdict["details"].get("world_size")
    return {
        "id": attempt.id,
        "cluster": attempt.cluster,
        "ended_at": attempt.ended_at,
        "day": int(attempt.ended_at // _DAY_S),
        "user": attempt.user,
        "cause": attempt.cause,
        "side": "cluster" if attempt.cluster_event else verdict["blame"] or "unknown",
        "call_site": (findings[0]["call_site"] if findings else None) or "",
        "user_key": attempt.user.casefold(),
        "job_key": attempt.job_id.casefold(),
        "alias_key": attempt.alias.casefold(),
        "name_key": attempt.job_name.casefold(),
        "gpus": ranks or None,
        "gpu_source": "guess" if ranks else "unknown",
        "saved_s": 0,
        "was_restarted": False,
    }


def _hosts(attempt: sa.Row[Any], ran_on: set[str]) -> list[dict[str, object]]:
    blamed = set(attempt.blamed_hosts)
    return [
        {
            "incident_id": attempt.id,
            "host": host,
            "host_key": host.casefold(),
            "is_blamed": host in blamed,
        }
        for host in ran_on | blamed
        if _HOST_NAME.fullmatch(host)
    ]
