"""Connect a node to the service. A node that has only a join token first trades it for its own."""

import logging

from triage.client import Client
from triage.model.scheduler import NodeName
from triage.settings.schema import Settings
from triage.util.atomic_write import atomic_write
from triage.util.errors import TriageError

log = logging.getLogger(__name__)


def connect(settings: Settings, node: str) -> Client:
    """Return a client with the node's token. `node` is its name, or empty if that is not known.

    A node never joins again by itself after a refusal, since that would undo a revocation.
    """
    token_file = settings.node.token_file
    if node and not token_file.exists() and settings.node.join_token_file.exists():
        try:
            token = Client(settings, "join", node).post("/join", NodeName(name=node), str)
        except TriageError as error:  # It may be Refused, which would condemn a spooled file.
            raise TriageError(f"{node} could not join: {error}") from error
        with atomic_write(token_file, durable=True) as file:
            file.write(token.encode())
        log.info("%s has joined, and its token is in %s", node, token_file)
    return Client(settings, "node", node)
