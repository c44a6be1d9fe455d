"""A local HTTP server that stands in for slow or dead remote ones.

It runs outside the jobs, so that its work is never taken for a rank's.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BYTES_PER_S = 500_000
CHUNK_BYTES = 50_000
GRADE_S = 2


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        route, _, query = self.path.partition("?")
        if route == "/silent":
            self.rfile.read()  # until the client has gone
        elif route == "/grade":
            time.sleep(GRADE_S)
            self._answer()
        elif route == "/download":
            self._answer()
            for _ in _slow_chunks(int(query)):
                self.wfile.write(bytes(CHUNK_BYTES))

    def do_POST(self) -> None:
        for _ in _slow_chunks(int(self.headers["Content-Length"])):
            self.rfile.read(CHUNK_BYTES)
        self._answer()

    def log_message(self, *_: object) -> None:
        """Keep requests out of the benchmark's output."""

    def _answer(self) -> None:
        self.send_response(200)
        self.end_headers()


def _slow_chunks(size: int) -> Iterator[None]:
    for _ in range(size // CHUNK_BYTES):
        time.sleep(CHUNK_BYTES / BYTES_PER_S)
        yield


@contextlib.contextmanager
def serving() -> Iterator[str]:
    """Serve on a free port, and give the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
