"""The tables of who may use the service."""

from sqlalchemy import (
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column

from triage.service.store.tables.base import Base


class TokenRow(Base):
    """A token that was issued, used or revoked. The token itself is not stored."""

    __tablename__ = "tokens"
    __table_args__ = (Index("tokens_by_name", "name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    cluster: Mapped[str]
    name: Mapped[str]
    serial: Mapped[str]
    expires_at: Mapped[float | None]
    issued_at: Mapped[float | None]  # None if it became known only by being used.
    last_used_at: Mapped[float | None]
    revoked_at: Mapped[float | None]


class SignInRow(Base):
    """An admin who is signed in to the review pages."""

    __tablename__ = "sign_ins"

    digest: Mapped[str] = mapped_column(primary_key=True)  # Of the cookie.
    admin: Mapped[str]
    expires_at: Mapped[float]


class FormResultRow(Base):
    """What came of a form that an admin sent. The next page shows it, and a repeat finds it."""

    __tablename__ = "form_results"

    id: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[float] = mapped_column(index=True)
    result: Mapped[str]  # A FormResult, as JSON.
