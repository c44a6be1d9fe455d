"""Keep what the controllers are to do in one table, and what each job's owner allows."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("attempts", "running_attempts"):
        op.add_column(table, sa.Column("allows", sa.String(), nullable=False, server_default=""))
    op.add_column("stalls", sa.Column("worked_at", sa.Double(), nullable=True))
    op.add_column("stalls", sa.Column("confirmed_at", sa.Double(), nullable=True))
    op.add_column("stalls", sa.Column("decided_at", sa.Double(), nullable=True))
    op.add_column("stalls", sa.Column("answer", sa.String(), nullable=True))
    op.add_column("quarantines", sa.Column("burn_in_id", sa.Integer(), nullable=True))
    op.add_column("quarantines", sa.Column("alarm_id", sa.Integer(), nullable=True))
    op.add_column("quarantines", sa.Column("released_by_burn_in", sa.Boolean(), nullable=True))
    op.add_column("acts", sa.Column("quarantine_id", sa.Integer(), nullable=True))
    op.create_table(
        "actions",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("key", sa.String(), nullable=False, unique=True),
        sa.Column("cluster", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False, index=True),
        sa.Column("who", sa.String(), nullable=False),
        sa.Column("detail", sa.String(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False, index=True),
        sa.Column("begun_at", sa.Double(), nullable=True),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.Column("is_overdue", sa.Boolean(), nullable=False),
        sa.Column("quarantine_id", sa.Integer(), nullable=True, index=True),
        sa.Column("outcome", sa.String(), nullable=True),
        sa.Column("report", sa.String(), nullable=True),
        sa.Column("restart", sa.Integer(), nullable=False),
        sa.Column("attempt_key", sa.String(), nullable=False),
        sa.Column("user", sa.String(), nullable=False),
        sa.Column("job_name", sa.String(), nullable=False),
        sa.Column("alias", sa.String(), nullable=False),
        sa.Column("notify", sa.String(), nullable=False),
        sa.Column("stall_id", sa.Integer(), nullable=True, index=True),
        sa.Column("incident_id", sa.Integer(), nullable=True, index=True),
        sa.Column("by_click", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("signature", sa.String(), nullable=False),
        sa.Column("watcher_count", sa.Integer(), nullable=False),
        sa.Column("suspect_hosts", sa.JSON(), nullable=False),
        sa.Column("hosts", sa.JSON(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("actions_by_target", "actions", ["cluster", "target"])
