"""Read HTTP with httptools, which is quick, but within limits.

uvicorn's protocol for httptools buffers headers and pipelined requests without end, and it does so
before any token is checked.
"""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10
MAX_PIPELINED = 16


class BoundedHttp(HttpToolsProtocol):
    # What has come since the last end of a head or piece of a body. This covers trailers too.
    _buffered_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._buffered_bytes += len(data)
        super().data_received(data)
        if self._buffered_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB.")

    def on_headers_complete(self) -> None:
        self._buffered_bytes = 0
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many requests are pipelined")  # uvicorn answers with a 400.
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered_bytes = 0
        super().on_body(body)
