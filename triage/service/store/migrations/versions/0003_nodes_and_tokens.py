"""Keep the nodes' health, the tokens, an array task's name, and when a message first failed."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("alias", sa.String(), nullable=False, server_default=""))
    op.add_column("clusters", sa.Column("with_jobs", sa.JSON(), nullable=True))
    op.add_column("clusters", sa.Column("out_of_service", sa.JSON(), nullable=True))
    op.add_column("messages", sa.Column("retried_since", sa.Double(), nullable=True))
    op.create_table(
        "nodes",
        sa.Column("cluster", sa.String(), primary_key=True),
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("heard_at", sa.Double(), nullable=False),
        sa.Column("reported_at", sa.Double(), nullable=False),
        sa.Column("agent_overdue_at", sa.Double(), nullable=True),
        sa.Column("version", sa.String(), nullable=True),
        sa.Column("kernel_log_problem", sa.String(), nullable=True),
        sa.Column("spool_waiting", sa.Integer(), nullable=True),
        sa.Column("disk_is_full", sa.Boolean(), nullable=False),
        sa.Column("booted_at", sa.Double(), nullable=True),
        sa.Column("agent_watches_jobs", sa.Boolean(), nullable=True),
        sa.Column("refused_at", sa.Double(), nullable=False),
        sa.Column("refusal", sa.String(), nullable=False),
        sa.Column("unreported_at", sa.Double(), nullable=False),
        sa.Column("unreported_job", sa.String(), nullable=False),
        sa.Column("alarm_raised", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("cluster", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("serial", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("issued_at", sa.Double(), nullable=True),
        sa.Column("last_used_at", sa.Double(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
    )
    op.create_index("tokens_by_name", "tokens", ["name"])
