"""Read HTTP with httptools, which is quick, but within limits.

uvicorn's protocol for httptools buffers headers and pipelined requests without end, and it does so
before any token is checked. It also loses the body of a request that offers another protocol.
"""

from typing import NoReturn

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10
MAX_PIPELINED = 16
_UPGRADE_WITH_BODY = "Send this request as plain HTTP/1.1, without an Upgrade header."


class BoundedHttp(HttpToolsProtocol):
    # What has come since the last end of a head or piece of a body. This covers trailers too.
    _buffered_bytes = 0
    _refusal = ""  # Why we stopped the parser, if we did.

    def data_received(self, data: bytes) -> None:
        self._buffered_bytes += len(data)
        super().data_received(data)
        if self._buffered_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB.")

    def on_headers_complete(self) -> None:
        self._buffered_bytes = 0
        if len(self.pipeline) >= MAX_PIPELINED:
            self._refuse("Too many requests are pipelined.")
        # `curl --http2` offers an upgrade. httptools would take its body for the next request.
        if self.parser.should_upgrade() and self._announces_a_body():
            self._refuse(_UPGRADE_WITH_BODY)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered_bytes = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(self._refusal or msg)

    def _refuse(self, why: str) -> NoReturn:
        """Stop the parser from inside one of its callbacks. uvicorn then answers with a 400."""
        self._refusal = why
        raise ValueError(why)

    def _announces_a_body(self) -> bool:
        headers = dict(self.headers)
        return b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"
