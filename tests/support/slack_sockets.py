"""A stand-in for Slack's Socket Mode: the WebSocket that `apps.connections.open` names."""

import itertools
import json
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.waiting import eventually


class SocketStandIn:
    def __init__(self):
        self._server = serve(self._talk, "127.0.0.1", 0, ping_interval=None, close_timeout=0.1)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}/link/?ticket=1"
        self.connections, self.acknowledged = [], set()
        self._envelope_ids = map(str, itertools.count())

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def click(self, member, channel, button):
        """Send the click, and wait until it is acknowledged."""
        fields = {name: button[name] for name in ("type", "action_id", "value")}
        payload = {
            "type": "block_actions",
            "user": {"id": member},
            "team": None,
            "channel": {"id": channel},
            "actions": [fields | {"block_id": "b", "action_ts": "1.0"}],
        }
        envelope = {"type": "interactive", "envelope_id": next(self._envelope_ids)}
        envelope |= {"payload": payload, "accepts_response_payload": False}
        eventually(lambda: self.connections)[-1].send(json.dumps(envelope))
        eventually(lambda: envelope["envelope_id"] in self.acknowledged)

    def renew(self):
        """Ask for a new connection, as Slack does every few hours, and wait for it."""
        count = len(eventually(lambda: self.connections))
        self.connections[-1].send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        eventually(lambda: len(self.connections) > count)

    def _talk(self, connection):
        connection.send(json.dumps({"type": "hello", "num_connections": 1}))
        self.connections.append(connection)
        try:
            for message in connection:
                self.acknowledged.add(json.loads(message)["envelope_id"])
        except ConnectionClosed:
            pass
