"""Keep the attempts that still run, their snapshots, and their stalls."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("attempts", sa.Column("stall_id", sa.Integer(), nullable=True))
    op.add_column("attempts", sa.Column("message_key", sa.String(), nullable=True))
    op.create_table(
        "running_attempts",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("cluster", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("restart", sa.Integer(), nullable=False),
        sa.Column("user", sa.String(), nullable=False),
        sa.Column("job_name", sa.String(), nullable=False),
        sa.Column("alias", sa.String(), nullable=False),
        sa.Column("notify", sa.String(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("taken_at", sa.Double(), nullable=False),
        sa.Column("heard_at", sa.Double(), nullable=False),
        sa.Column("has_ended", sa.Boolean(), nullable=False),
        sa.Column("known_pauses", sa.JSON(), nullable=False),
    )
    op.create_index("running_attempts_by_job", "running_attempts", ["cluster", "job_id"])
    op.create_table(
        "worlds",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("running_id", sa.Integer(), _part_of("running_attempts"), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("heard_at", sa.Double(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True, index=True),
        sa.Column("judged_at", sa.Double(), nullable=True),
        sa.Column("cost_s", sa.Double(), nullable=False),
        sa.Column("rests_until", sa.Double(), nullable=False),
        sa.UniqueConstraint("running_id", "name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "snapshots",
        sa.Column("world_id", sa.Integer(), _part_of("worlds"), primary_key=True),
        sa.Column("node", sa.String(), primary_key=True),
        sa.Column("pod", sa.String(), primary_key=True),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("taken_at", sa.Double(), nullable=False),
        sa.Column("fresh_until", sa.Double(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.Column("is_quiet", sa.Boolean(), nullable=False),
        sa.Column("rank_count", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "stalls",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column(
            "running_id", sa.Integer(), _part_of("running_attempts"), nullable=False, index=True
        ),
        sa.Column("world", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False, index=True),
        sa.Column("began_at", sa.Double(), nullable=False),
        sa.Column("raised_at", sa.Double(), nullable=False, index=True),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("moved_on_at", sa.Double(), nullable=True),
        sa.Column("messages_left", sa.Integer(), nullable=False),
        sa.Column("incident_id", sa.Integer(), nullable=True),
        sa.Column("rank_count", sa.Integer(), nullable=False),
        sa.Column("silent_nodes", sa.JSON(), nullable=False),
        sa.Column("cause", sa.String(), nullable=False),
        sa.Column("summary", sa.String(), nullable=False),
        sa.Column("culprit_ranks", sa.String(), nullable=False),
        sa.Column("call_site", sa.String(), nullable=True),
        sa.Column("hang", sa.String(), nullable=False),
        sqlite_autoincrement=True,
    )


def _part_of(table: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
