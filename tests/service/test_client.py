"""The client's connections to the real service."""

from tests.service.conftest import on_one_database
from triage import client


@on_one_database
def test_a_connection_is_used_again_unless_the_service_may_be_about_to_close_it(site, monkeypatch):
    ports = []

    def note_port(response, **_):
        ports.append(response.raw.connection.sock.getsockname()[1])

    site.admin.session.hooks["response"].append(note_port)
    for longest_idle_s in (600, 600, 0):
        monkeypatch.setattr(client, "_LONGEST_IDLE_S", longest_idle_s)
        assert site.quarantines() == []
    first, at_once, after_a_rest = ports
    assert first == at_once != after_a_rest
