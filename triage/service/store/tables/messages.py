"""The tables of what people are told in Slack."""

from typing import Any

from sqlalchemy import (
    JSON,
    false,
)
from sqlalchemy.orm import Mapped, mapped_column

from triage.service.store.tables.base import Base


class AlarmRow(Base):
    """One message to the admins, which gathers an hour's hosts or jobs under one title."""

    __tablename__ = "alarms"

    id: Mapped[int] = mapped_column(primary_key=True)
    cluster: Mapped[str]
    title: Mapped[str]
    advice: Mapped[str]
    items: Mapped[list[str]] = mapped_column(JSON)  # Only the first few are kept.
    total: Mapped[int]
    raised_at: Mapped[float] = mapped_column(index=True)


class MessageRow(Base):
    """A Slack message in the outbox, whether it is waiting or sent."""

    __tablename__ = "messages"

    key: Mapped[str] = mapped_column(primary_key=True)  # Its subject, such as "incident 3".
    user: Mapped[str | None]  # None for a message to the admins.
    notify: Mapped[str] = mapped_column(default="")
    # It is sent even to a user who has opted out.
    is_urgent: Mapped[bool] = mapped_column(default=False, server_default=false())
    parent: Mapped[str | None]  # The key of the message whose thread it joins.
    body: Mapped[dict[str, Any]] = mapped_column(JSON)
    status: Mapped[str] = mapped_column(default="waiting")
    failing: Mapped[bool] = mapped_column(default=False, index=True)
    created_at: Mapped[float]
    due_at: Mapped[float | None] = mapped_column(index=True)
    tries: Mapped[int] = mapped_column(default=0)
    retried_since: Mapped[float | None]
    posted: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))  # An outbox.Posted.
    posted_dedup_key: Mapped[str | None] = mapped_column("posted_gist")


class OptOutRow(Base):
    """A user who has asked for no messages."""

    __tablename__ = "opt_outs"

    user: Mapped[str] = mapped_column(primary_key=True)
