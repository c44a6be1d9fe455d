"""The register of tokens: which were issued or used, and which are revoked.

A token proves itself by its signature (credentials.py), so one that is not in the register still
works. It enters the register when it is issued, or else when it is first used.
"""

import logging
import secrets
from collections.abc import Mapping, Sequence

from sqlalchemy import delete, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from triage.model.admin_api import TokenInfo
from triage.service.clock import Clock
from triage.service.credentials import Caller, Credentials, Token
from triage.service.store.database import Database, upsert_into
from triage.service.store.tables import SignInRow, TokenRow

REVOCATIONS_CACHED_S = 1

log = logging.getLogger(__name__)


class TokenRefused(Exception):
    """The token is not valid. The message says why."""


class TokenRegister:
    def __init__(self, credentials: Credentials, database: Database, clock: Clock) -> None:
        self._credentials = credentials
        self._database = database
        self._clock = clock
        self._revoked_ids = self._load_revoked_ids()
        self._loaded_at = clock.monotonic()

    def issue(self, caller: Caller, expires_at: int | None = None) -> str:
        """Return a token for the caller. Asking again gives the same one, unless it is revoked."""
        with self._database.transaction() as session:
            rows = [
                row
                for row in self._rows_of(session, caller)
                if row.expires_at == expires_at and self._is_of_this_secret(row)
            ]
            usable = [row.serial for row in rows if row.revoked_at is None]
            if usable:
                serial = usable[0]
            elif rows:
                serial = secrets.token_hex(4)
            else:
                serial = ""
            token = self._credentials.sign(caller, serial, expires_at)
            row = _row_for(session, token)
            row.issued_at = row.issued_at or self._clock.now()
        return token.text

    def check(self, text: str) -> Token:
        """Return the token, or raise TokenRefused. This does not use the database."""
        token = self._credentials.read(text)
        if token is None:
            raise TokenRefused("a valid token is needed")
        if token.id in self._revoked_ids:
            raise TokenRefused("this token is revoked")
        if token.expires_at is not None and token.expires_at <= self._clock.now():
            raise TokenRefused("this token has expired")
        return token

    @property
    def needs_refresh(self) -> bool:
        return self._clock.monotonic() - self._loaded_at >= REVOCATIONS_CACHED_S

    def refresh(self) -> None:
        """Learn what other processes have revoked. While the database is down, nothing can be."""
        self._loaded_at = self._clock.monotonic()
        try:
            self._revoked_ids = self._load_revoked_ids()
        except DBAPIError as error:
            log.debug("the revoked tokens were not read again: %s", error.orig)

    def listing(self) -> list[TokenInfo]:
        ordered = select(TokenRow).order_by(
            TokenRow.role, TokenRow.cluster, TokenRow.name, TokenRow.id
        )
        with self._database.reading() as session:
            return [self._view(row) for row in session.scalars(ordered)]

    def knows(self, caller: Caller) -> bool:
        with self._database.reading() as session:
            return bool(self._rows_of(session, caller))

    def revoke(self, id_or_token: str) -> list[TokenInfo]:
        """Revoke one token, given whole or by its id. Returns nothing if there is no such token."""
        token = self._credentials.read(id_or_token)
        with self._database.transaction() as session:
            row = _row_for(session, token) if token else session.get(TokenRow, id_or_token)
            return self._revoke(session, [row] if row else [])

    def revoke_all_of(self, caller: Caller) -> list[TokenInfo]:
        """Revoke all of a holder's tokens, with the one that release 0.1 would have issued."""
        with self._database.transaction() as session:
            _row_for(session, self._credentials.sign(caller))
            return self._revoke(session, self._rows_of(session, caller))

    def _revoke(self, session: Session, rows: Sequence[TokenRow]) -> list[TokenInfo]:
        for row in rows:
            row.revoked_at = row.revoked_at or self._clock.now()
            if row.role == "admin":
                session.execute(delete(SignInRow).filter_by(admin=row.name))
        return [self._view(row) for row in rows]

    def _rows_of(self, session: Session, caller: Caller) -> Sequence[TokenRow]:
        rows = select(TokenRow).filter_by(**caller._asdict()).order_by(TokenRow.serial)
        return session.scalars(rows).all()

    def _load_revoked_ids(self) -> set[str]:
        with self._database.reading() as session:
            return set(session.scalars(select(TokenRow.id).where(TokenRow.revoked_at > 0)))

    def _view(self, row: TokenRow) -> TokenInfo:
        info = TokenInfo.model_validate(row, from_attributes=True)
        return info.model_copy(update={"status": self._status(row)})

    def _status(self, row: TokenRow) -> str:
        if row.revoked_at is not None or not self._is_of_this_secret(row):
            return "revoked"
        if row.expires_at is not None and row.expires_at <= self._clock.now():
            return "expired"
        return "valid"

    def _is_of_this_secret(self, row: TokenRow) -> bool:
        caller = Caller(row.role, row.cluster, row.name)
        expires_at = None if row.expires_at is None else int(row.expires_at)
        return self._credentials.sign(caller, row.serial, expires_at).id == row.id


def store_last_uses(session: Session, used_at: Mapping[Token, float]) -> None:
    """Note when tokens were used, in one statement, since a large job's nodes report together."""
    rows = [_columns(token) | {"last_used_at": at} for token, at in used_at.items()]
    insert = upsert_into(session, TokenRow)
    newer = {"last_used_at": insert.excluded.last_used_at}
    upsert = insert.on_conflict_do_update(index_elements=["id"], set_=newer)
    session.connection().execute(upsert, rows)


def _row_for(session: Session, token: Token) -> TokenRow:
    """Return the token's row, and add one if the register does not have it yet."""
    row = session.get(TokenRow, token.id)
    if row is None:
        row = TokenRow(**_columns(token))
        session.add(row)
    return row


def _columns(token: Token) -> dict[str, object]:
    own = {"id": token.id, "serial": token.serial, "expires_at": token.expires_at}
    return {**own, **token.caller._asdict()}
