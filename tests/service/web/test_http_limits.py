"""What a caller with no token can make the HTTP server hold before any route sees the request."""

from unittest.mock import Mock

import pytest
import uvicorn
from fastapi import FastAPI
from uvicorn.server import ServerState

from triage.service.web.http_protocol import MAX_HEAD_BYTES, MAX_PIPELINED, BoundedHttp

HEAD = b"POST / HTTP/1.1\r\nHost: h\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
FILLING = [b"a" * 1024] * (MAX_HEAD_BYTES // 1024 + 1)


def is_refused(pieces):
    def never_run(request):
        request.close()
        return Mock()

    transport = Mock(is_closing=lambda: False, get_extra_info=lambda *_: None)
    config = uvicorn.Config(FastAPI(), log_config=None)
    protocol = BoundedHttp(config, ServerState(), {}, Mock(create_task=never_run))
    protocol.connection_made(transport)
    for piece in pieces:
        protocol.data_received(piece)
    return transport.close.called


@pytest.mark.parametrize(
    "pieces",
    [
        [b"GET /", *FILLING],
        [HEAD + b"Long: ", *FILLING],
        [CHUNKED + b"0\r\nLong: ", *FILLING],
        [(HEAD + b"\r\n") * (MAX_PIPELINED + 2)],
    ],
    ids=["address", "header", "trailer", "pipeline"],
)
def test_what_never_ends_is_refused(pieces):
    assert is_refused(pieces)


def test_a_long_body_is_left_to_the_routes_limit():
    assert not is_refused([HEAD + b"Content-Length: 1000000\r\n\r\n", *FILLING, *FILLING])


OFFERS_HTTP_2 = HEAD + b"Connection: Upgrade\r\nUpgrade: h2c\r\n"


@pytest.mark.parametrize("header", [b"Content-Length: 5", b"Transfer-Encoding: chunked"])
def test_a_body_that_an_upgrade_would_lose_is_refused(header):
    assert is_refused([OFFERS_HTTP_2 + header + b"\r\n\r\n"])


@pytest.mark.parametrize("header", [b"Content-Length: 0", b"Accept: */*"])
def test_an_upgrade_with_no_body_is_served(header):
    assert not is_refused([OFFERS_HTTP_2 + header + b"\r\n\r\n"])
