"""Call the Kubernetes API server with plain JSON.

The official client does the authentication. Its typed models are not used, because they would cost
much memory for every pod of a large cluster.
"""

import json
from collections.abc import Iterator
from typing import Any

from urllib3.exceptions import HTTPError

from triage.util.errors import TriageError
from triage.util.text import printable

Json = dict[str, Any]
_CALL_S = 10
_WATCH_S = 240


class ApiError(TriageError):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(f"Kubernetes: {printable(why, 300)}")
        self.status = status  # The HTTP status, or 0 if the server did not answer.


class Api:
    """The API server, as the pod's ServiceAccount may use it. Every failure is an ApiError."""

    def __init__(self) -> None:
        try:
            from kubernetes import client, config
        except ImportError as error:
            raise TriageError("this needs: pip install 'nccl-triage[kubernetes]'") from error
        settings = client.Configuration(retries=0)
        try:
            config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
        except config.ConfigException as error:
            raise TriageError(f"this runs in a pod, as the Helm chart has it: {error}") from error
        self._client = client.ApiClient(settings)

    def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        """Make one request, and return its answer. A PATCH is a merge patch."""
        try:
            answer: Json = json.loads(self._open(method, path, body, query, _CALL_S).data)
        except (HTTPError, OSError, ValueError) as error:
            raise ApiError(0, f"no answer to {method} {path}: {type(error).__name__}") from error
        return answer

    def text(self, path: str, **query: object) -> str:
        """GET what is not JSON, such as a pod's log."""
        try:
            return str(self._open("GET", path, None, query, _CALL_S).data.decode(errors="replace"))
        except (HTTPError, OSError) as error:
            raise ApiError(0, f"no answer to GET {path}: {type(error).__name__}") from error

    def try_call(self, method: str, path: str, body: Json | None = None) -> Json | None:
        """Like `call`, but return None if the object is gone, or for a POST if it exists."""
        try:
            return self.call(method, path, body)
        except ApiError as error:
            if error.status == 404 or (error.status, method) == (409, "POST"):
                return None
            raise

    def put(self, collection: str, item: Json) -> None:
        """Create the object, or update it if it exists."""
        if self.try_call("POST", collection, item) is None:
            self.try_call("PATCH", f"{collection}/{item['metadata']['name']}", item)

    def pages(self, path: str, **query: object) -> Iterator[Json]:
        """List a collection, a page at a time."""
        more: Json = {}
        while True:
            page = self.call("GET", path, None, limit=250, **query, **more)
            yield page
            if not page["metadata"].get("continue"):
                return
            more = {"continue": page["metadata"]["continue"]}

    def items(self, path: str, **query: object) -> Iterator[Json]:
        return (item for page in self.pages(path, **query) for item in page["items"])

    def watch(self, path: str, version: str, **query: object) -> Iterator[Json]:
        """Yield a collection's events after this version, until the server ends the watch.

        If the version is too old, the ApiError has the status 410.
        """
        query |= {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        try:
            stream = self._open("GET", path, None, query | {"timeoutSeconds": _WATCH_S}, _WATCH_S)
            for event in map(json.loads, stream):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 0), event["object"]["message"])
                yield event
        except (HTTPError, OSError, ValueError) as error:
            raise ApiError(0, f"the watch of {path} broke: {type(error).__name__}") from error

    def _open(self, method: str, path: str, body: Json | None, query: Json, wait_s: int) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": kind, "Accept": "application/json"},
            auth_settings=["BearerToken"],
        )
        answer = self._client.call_api(*request[:3], body, _request_timeout=(3, wait_s + 5))
        if answer.status >= 300:
            text = answer.response.data.decode(errors="replace")
            why = json.loads(text).get("message", text) if text.startswith("{") else text
            raise ApiError(answer.status, why)
        return answer.response
