"""The service beside a busy writer, on a full disk, and with a wrong clock."""

import shutil

import pytest
from sqlalchemy import delete, select
from sqlalchemy.exc import DBAPIError

from tests.service.conftest import on_one_database
from tests.support.command import SAMPLES
from triage.service import retention
from triage.service.clock import DAY_S, Clock
from triage.service.context import Context
from triage.service.store.tables import AttemptRow
from triage.service.web.routes import RULES

# Asking for the pending drains also calls off those that a guard now holds.
WRITES_WHEN_READ = {"/readyz", "/v1/actions"}
VALUES = {"cluster": "simulated", "host": "n4", "node": "n1", "table": "hosts", "name": "hosts"}
QUERIES = {"/v1/hosts": "?host=n4", "/v1/verdicts": "?since=0"}


def reads():
    for rule in RULES:
        for route in rule.router.routes:
            if "GET" in route.methods and route.path not in WRITES_WHEN_READ:
                yield rule.role, route.path


def test_no_read_takes_the_write_lock_and_no_writer_waits_for_a_read(site):
    site.run("1", SAMPLES / "gpu-off-the-bus")
    token = (site.cluster.root / "admin.token").read_text()
    signed_in = site.request("POST", "/admin/sign-in", data={"token": token}, allow_redirects=False)
    values = VALUES | {"key": site.context.credentials.report_key(1), "report_id": "0" * 32}
    values |= {"incident_id": 1, "stall_id": 1}
    options = {"cookies": signed_in.cookies, "timeout": 20}
    database = site.context.database
    with database.transaction() as writer:
        writer.execute(select(1))
        for role, path in reads():
            who = "n4" if role == "node" else role
            answer = site.request(
                "GET", path.format(**values) + QUERIES.get(path, ""), who, **options
            )
            is_unknown = "{stall_id}" in path or path.startswith("/messages")
            assert answer.status_code == (404 if is_unknown else 200), path

    with database.reading() as reader:
        before = reader.scalars(select(AttemptRow.job_id)).all()
        site.alert("n2")
        assert site.states() == {"n4": "drained", "n2": "proposed"}
        assert reader.scalars(select(AttemptRow.job_id)).all() == before == ["1"]
        with pytest.raises(DBAPIError, match=r"read.?only"):
            reader.execute(delete(AttemptRow))


@on_one_database
def test_it_is_not_ready_while_its_disk_is_full_or_cannot_be_written(site, monkeypatch):
    def ready():
        return site.request("GET", "/readyz").status_code

    full = shutil.disk_usage("/")._replace(free=4096)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: full)
        assert ready() == 503
    assert ready() == 200
    site.context.dumps_dir.rmdir()
    site.context.dumps_dir.touch()
    assert ready() == 503


class WrongClock(Clock):
    """Its time is set wrong, and then passes as usual."""

    def __init__(self, wrong_by_s):
        self.wrong_by_s, self.passed_s = wrong_by_s, 0

    def now(self):
        return super().now() + self.wrong_by_s + self.passed_s

    def monotonic(self):
        return super().monotonic() + self.passed_s


def test_starts_with_the_clock_400_days_off_delete_nothing(site):
    def kept():
        return [(i.job_id, len(i.nodes_with_dumps), i.message_status) for i in site.incidents()]

    site.run("1", SAMPLES / "stuck-loader")
    retention.prune(site.context)
    before = kept()
    for days in (400, -400, 400):
        clock = WrongClock(days * DAY_S)
        context = Context(site.cluster.settings, clock)
        clock.passed_s = on_standby_s = 300 * DAY_S * (days > 0)
        retention.prune(context)
        clock.passed_s = on_standby_s + DAY_S
        retention.prune(context)
        context.database.close()
        assert kept() == before == [("1", 4, "sent")]

    clock.passed_s += 200 * DAY_S  # The clock was right after all, and retention catches up.
    retention.prune(context)
    context.database.close()
    assert kept() == []
