"""A local stand-in for the Slack calls we make, with Slack's documented limits and scopes.

As a script: PORT FILE_FOR_MESSAGES.
"""

import json
import re
import sys
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

TOKEN = "xoxb-stand-in"
APP_TOKEN = "xapp-stand-in"
MEMBERS = {"researcher@example.org": "U1", "user2@example.org": "U2", "user3@example.org": "U3"}
CHANNELS = {"C-ADMINS", "C-FALLBACK", "C0TEAM000", *(f"D-{m}" for m in MEMBERS.values())}
MANIFEST = Path(__file__).parents[2] / "deploy/slack-app-manifest.yaml"
SCOPES = {
    "users.lookupByEmail": {"users:read", "users:read.email"},
    "chat.postMessage": {"chat:write"},
    "chat.update": {"chat:write"},
    "chat.postEphemeral": {"chat:write"},
}
TEXT_LIMITS = {"header": 150, "section": 3000}
BURST = 6  # a channel takes a message a second, and "short bursts"


class SlackStandIn(ThreadingHTTPServer):
    def __init__(self, port=0, record_in=None, host="127.0.0.1"):
        super().__init__((host, port), Handler)
        self.url = f"http://{host}:{self.server_port}/api"
        self.messages, self.edits, self.calls, self.record_in = [], 0, 0, record_in
        self.burst = BURST
        self.whispers = []
        self.socket_url = None  # That of a SocketStandIn.
        self.failures = []  # (status, headers, body) for the next calls
        self.scopes = set(re.findall(r"^ +- (\S+)", MANIFEST.read_text(), re.MULTILINE))
        self._busy_until = defaultdict(float)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def to(self, channel):
        return [message for message in self.messages if message["channel"] == channel]

    def answer(self, path, authorization, arguments):
        self.calls += 1
        name = path.rpartition("/")[2]
        if self.failures:
            return self.failures.pop(0)
        if "/hooks/" in path:
            status, headers, body = self._post({**arguments, "channel": name})
            return (
                (404 if status == 200 and "error" in body else status),
                headers,
                body.get("error", "ok"),
            )
        if name == "apps.connections.open":
            is_on = "socket_mode_enabled: true" in MANIFEST.read_text()
            if is_on and authorization == f"Bearer {APP_TOKEN}":
                return 200, {}, {"url": self.socket_url}
            return 200, {}, {"error": "not_allowed_token_type"}
        if authorization != f"Bearer {TOKEN}":
            return 200, {}, {"error": "invalid_auth"}
        if not SCOPES[name] <= self.scopes:
            return 200, {}, {"error": "missing_scope"}
        if name == "users.lookupByEmail":
            member = MEMBERS.get(arguments["email"])
            return 200, {}, {"user": {"id": member}} if member else {"error": "users_not_found"}
        if name == "chat.postEphemeral":
            self.whispers.append(arguments)
            return 200, {}, {}
        return self._post(arguments) if name == "chat.postMessage" else self._update(arguments)

    def _post(self, message):
        if message["channel"] in MEMBERS.values():
            message["channel"] = f"D-{message['channel']}"
        channel, now = message["channel"], time.time()
        if channel not in CHANNELS:
            return 200, {}, {"error": "channel_not_found"}
        if not within_limits(message):
            return 200, {}, {"error": "invalid_blocks"}
        if self._busy_until[channel] > now + self.burst - 1:
            return 429, {"Retry-After": 1}, {"error": "ratelimited"}
        self._busy_until[channel] = max(self._busy_until[channel], now) + 1
        self.messages.append(message)
        self._record()
        return 200, {}, {"channel": channel, "ts": str(len(self.messages) - 1)}

    def _update(self, message):
        old = self.messages[int(message["ts"])]
        if old["channel"] != message["channel"]:
            return 200, {}, {"error": "message_not_found"}
        if not within_limits(message, text_limit=4000):
            return 200, {}, {"error": "msg_too_long"}
        self.edits += 1
        old.update(text=message["text"], blocks=message["blocks"])
        self._record()
        return 200, {}, {}

    def _record(self):
        if self.record_in:
            self.record_in.with_suffix(".new").write_text(json.dumps(self.messages))
            self.record_in.with_suffix(".new").replace(self.record_in)


def within_limits(message, text_limit=40_000):
    blocks = message["blocks"]
    texts = [(b["text"]["text"], TEXT_LIMITS[b["type"]]) for b in blocks if "text" in b]
    for element in (element for block in blocks for element in block.get("elements", [])):
        if element["type"] != "button":
            texts.append((element["text"], 3000))
            continue
        texts += [(element["text"]["text"], 75), (element["value"], 2000)]
        if question := element.get("confirm"):
            texts += [(question["title"]["text"], 100), (question["text"]["text"], 300)]
    texts.append((message["text"], text_limit))
    return (
        len(blocks) <= 50
        and all(len(block.get("elements", [])) <= 10 for block in blocks)
        and all(0 < len(text) <= limit for text, limit in texts)
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_json = "json" in self.headers.get("Content-Type", "")
        arguments = json.loads(body) if is_json else dict(parse_qsl(f"{url.query}&{body}"))
        status, headers, answer = self.server.answer(
            url.path, self.headers["Authorization"], arguments
        )
        if isinstance(answer, dict):
            answer = json.dumps({"ok": "error" not in answer, **answer})
        self.send_response(status)
        for name, value in {"Content-Length": len(answer.encode()), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    SlackStandIn(int(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]).serve_forever()
