"""The client for the service's `/v1` API, which nodes, controllers and admins all use."""

import time
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import requests
import zstandard
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from triage.model.node_health import NODE_HEADER
from triage.model.snapshot import SnapshotReport
from triage.settings.schema import Settings, read_token
from triage.util.errors import TriageError

T = TypeVar("T")
Role = Literal["node", "join", "controller", "admin"]
# The service closes a connection that has been idle for 5 s, and a request sent just then is lost.
_LONGEST_IDLE_S = 3


class Refused(TriageError):
    """The service understood the request and will never accept it."""


class Unauthorized(TriageError):
    """The service does not accept the token. The request may succeed with another."""


class NotFound(TriageError):
    """The service has no such thing, or is too old to have the route."""


class MethodNotAllowed(TriageError):
    """The service has the route, but not for this method."""


class Client:
    """Calls the service with one role's token. Every failure is raised as a TriageError."""

    def __init__(self, settings: Settings, role: Role, node: str = "") -> None:
        """A node gives its name, so that the service can tell whose token it refuses."""
        self.url = settings.url
        section, name = ("node", "join_token_file") if role == "join" else (role, "token_file")
        token = read_token(getattr(getattr(settings, section), name), f"{section}.{name}")
        self.session = requests.Session()
        self.session.trust_env = False  # The service is inside the cluster, behind no proxy.
        self.session.headers["Authorization"] = f"Bearer {token}"
        if node:
            self.session.headers[NODE_HEADER] = node
        self.session.verify = str(settings.ca_file) if settings.ca_file else True
        self._last_sent_at = time.monotonic()

    def get(self, path: str, kind: type[T], **query: Any) -> T:
        """Send a GET, and parse the answer as `kind`."""
        return self._parse(self.send("GET", path, query=query), kind)

    def post(self, path: str, body: object, kind: type[T], timeout_s: float = 30) -> T:
        """POST the body as JSON, and parse the answer as `kind`."""
        return self._parse(self.send("POST", path, to_json(body), timeout_s=timeout_s), kind)

    def send_snapshot(self, report: SnapshotReport, timeout_s: float = 30) -> None:
        """Send what this node sees of a running job. The service takes it to be fresh."""
        body = zstandard.compress(report.model_dump_json(exclude_none=True).encode())
        self.send("POST", "/snapshots", body, timeout_s=timeout_s)

    def service_is_too_old(self) -> bool:
        """Return whether the service is of release 0.1, which takes no snapshots or newer reports.

        A later one has this route, and refuses only the method.
        """
        try:
            self.send("GET", "/snapshots", timeout_s=5)
        except NotFound:
            return True
        except MethodNotAllowed:
            pass
        return False

    def send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        query: Mapping[str, Any] | None = None,
        timeout_s: float = 30,
    ) -> bytes:
        """Send one request, and return the body of a successful answer."""
        if time.monotonic() - self._last_sent_at > _LONGEST_IDLE_S:
            self.session.close()  # It opens a new connection when it is next used.
        self._last_sent_at = time.monotonic()
        try:
            response = self.session.request(
                method,
                f"{self.url}/v1{path}",
                data=body,
                params=query,
                timeout=(min(timeout_s, 5), timeout_s),
                allow_redirects=False,
            )
        except requests.exceptions.SSLError as error:
            raise TriageError(f"TLS to {self.url} failed; check the setting ca_file") from error
        except OSError as error:
            why = "it timed out" if isinstance(error, requests.Timeout) else "is it running?"
            raise TriageError(f"cannot reach the service at {self.url}: {why}") from error
        if response.status_code // 100 == 2:
            return response.content
        raise _error_for(response)

    def _parse(self, answer: bytes, kind: type[T]) -> T:
        try:
            return TypeAdapter(kind).validate_json(answer)
        except ValidationError as error:
            raise TriageError(f"{self.url} does not answer as nccl-triage does") from error


def _error_for(response: requests.Response) -> TriageError:
    """Return Refused if sending the request again cannot help, and otherwise a TriageError."""
    try:
        detail = str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        detail = response.reason
    if response.status_code == 409:  # The service words these for the user.
        return Refused(detail)
    problem = f"the service answered {response.status_code}: {detail}"
    if response.status_code in (413, 422):
        return Refused(problem)
    if response.status_code == 401:
        return Unauthorized(problem)
    if response.status_code == 404:
        return NotFound(problem)
    if response.status_code == 405:
        return MethodNotAllowed(problem)
    return TriageError(problem)
