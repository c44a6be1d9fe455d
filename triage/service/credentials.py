"""Issue and check tokens and the keys in links.

Each is an HMAC made with the service's one secret, so none has to be stored. Sites keep their
tokens and links across upgrades, so the signed texts here must never change. A token is one of

    <role>:<cluster>:<name>:<signature>
    <role>:<cluster>:<name>:<serial>.<expiry>:<signature>

The serial tells a token from a revoked one of the same holder. tokens.py keeps the revocations.
"""

import hashlib
import hmac
import re
import secrets
from typing import NamedTuple

from triage.settings.schema import ServiceSettings, read_token
from triage.util.atomic_write import create_for_folders_owner
from triage.util.errors import TriageError

_TOKEN = re.compile(r"([^:]+):([^:]+):([^:]+):(?:([0-9a-f]*)\.([0-9]{0,12}):)?[0-9a-f]{40}")


class Caller(NamedTuple):
    """Whom a token was issued to. A token begins with these fields, so their order is fixed."""

    role: str  # One of node, join, controller and admin.
    cluster: str
    name: str  # A node's host name, or an admin's own name.


class Token(NamedTuple):
    """A token whose signature is ours."""

    text: str
    caller: Caller
    serial: str
    expires_at: int | None

    @property
    def id(self) -> str:
        """The name by which lists show it. The token cannot be made from it."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]


class Credentials:
    def __init__(self, settings: ServiceSettings) -> None:
        data_dir = settings.data_dir
        path = settings.secret_file or data_dir / "secret"
        try:
            if not settings.secret_file and not path.exists():
                data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
                create_for_folders_owner(path, secrets.token_hex(32).encode())
        except OSError as error:
            problem = f"cannot use service.data_dir ({data_dir}): {error.strerror}"
            raise TriageError(problem) from error
        secret = read_token(path, "the service's secret").encode()
        self._keyed = hmac.new(secret, digestmod="sha256")

    def sign(self, caller: Caller, serial: str = "", expires_at: int | None = None) -> Token:
        claim = ":".join(caller)
        if serial or expires_at:
            claim += f":{serial}.{expires_at or ''}"
        return Token(f"{claim}:{self._sign(claim)}", caller, serial, expires_at)

    def read(self, text: str) -> Token | None:
        """Return the token, or None if it is not ours. It may have expired, or be revoked."""
        fields = _TOKEN.fullmatch(text)
        if fields is None:
            return None
        role, cluster, name, serial, expiry = fields.groups("")
        token = self.sign(Caller(role, cluster, name), serial, int(expiry) if expiry else None)
        return token if same_secret(text, token.text) else None

    def issue(self, caller: Caller) -> str:
        """Return the caller's first token, which never expires."""
        return self.sign(caller).text

    def check(self, text: str) -> Caller | None:
        """Return the token's holder, or None if the token is not ours."""
        token = self.read(text)
        return token.caller if token else None

    def report_key(self, incident_id: int) -> str:
        """Return the key in the link to an incident's report."""
        return self._sign(f"report {incident_id}")

    def opt_out_key(self, incident_id: int) -> str:
        """Return the key in the link that stops an owner's messages.

        It differs from the report's key, because owners pass the report's link around.
        """
        return self._sign(f"opt out {incident_id}")

    def stall_key(self, stall_id: int) -> str:
        """Return the key in the link to a stall's report."""
        return self._sign(f"report of stall {stall_id}")

    def stall_opt_out_key(self, stall_id: int) -> str:
        return self._sign(f"opt out of stall {stall_id}")

    def form_key(self, cookie: str) -> str:
        """Return the key that a signed-in admin's forms carry, against forged requests."""
        return self._sign(f"form {cookie}")

    def cookie_digest(self, cookie: str) -> str:
        """Return what is stored for a sign-in cookie. A new secret signs everyone out."""
        return self._sign(f"cookie {cookie}")

    def _sign(self, claim: str) -> str:
        # `hmac.digest` would release the GIL, and every request would wait to get it back.
        signature = self._keyed.copy()
        signature.update(claim.encode(errors="replace"))
        return signature.hexdigest()[:40]


def same_secret(given: str, expected: str) -> bool:
    """Compare two secrets in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))
