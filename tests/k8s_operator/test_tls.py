"""Serving a certificate through its renewals."""

import socket
import ssl
import threading

import pytest
import uvicorn
from fastapi import FastAPI

from k8s_operator import tls
from tests.k8s import certificates
from tests.support.waiting import eventually
from triage.util.errors import TriageError


@pytest.fixture
def served(tmp_path):
    """Serve the certificate in tmp_path, and give a function that asks the server for it."""
    certificates.issue(tmp_path)
    config = uvicorn.Config(FastAPI(), log_config=None)
    tls.use_certificate(config, tmp_path)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        eventually(lambda: server.started)
        yield lambda: ssl.get_server_certificate(listener.getsockname())
        server.should_exit = True
        thread.join()


def test_each_renewal_is_served_and_a_broken_one_leaves_the_last_in_use(served, tmp_path):
    assert served() == (tmp_path / "tls.crt").read_text()
    renewed = certificates.issue(tmp_path)
    assert served() == renewed
    (tmp_path / "tls.key").write_text("rubbish")
    assert served() == renewed
    (tmp_path / "tls.crt").unlink()
    assert served() == renewed
    assert certificates.issue(tmp_path) == served()


def test_a_secret_without_its_key_is_refused_at_the_start(tmp_path):
    with pytest.raises(TriageError, match=r"cannot use tls\.crt and tls\.key in"):
        tls.use_certificate(uvicorn.Config(FastAPI(), log_config=None), tmp_path)
