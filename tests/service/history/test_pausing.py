"""A long computation for an admin pauses while the service writes, but never for long."""

from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

from tests.service.conftest import on_one_database
from tests.service.history.conftest import DAY, HOUR, WEDNESDAY, stalled_at
from triage.reports.stats import charts
from triage.service.store import database

pytestmark = on_one_database


def test_one_call_in_several_waits_for_the_transaction_to_end(site, monkeypatch):
    monkeypatch.setattr(database, "_LONGEST_PAUSE_S", 600)
    pause = site.context.database.pause_for_writers(every=3)
    pause()
    with ThreadPoolExecutor() as pool:
        with site.context.database.transaction():
            pool.submit(pause).result(timeout=30)
            pool.submit(pause).result(timeout=30)
            waiting = pool.submit(pause)
            assert not wait([waiting], timeout=0.2).done
        assert waiting.result(timeout=30) is None


def test_a_transaction_that_lasts_does_not_stop_it(site):
    pause = site.context.database.pause_for_writers(every=1)
    with ThreadPoolExecutor() as pool, site.context.database.transaction():
        assert pool.submit(pause).result(timeout=30) is None


def test_the_charts_can_pause_at_every_bar(fleet):
    for day in range(3):
        noon = WEDNESDAY + day * DAY + 12 * HOUR
        fleet.end(str(day), noon, stalled_at(noon - HOUR))
    pause = mock.Mock()
    drawn = list(charts.charts(fleet.stats(days=3), link_to=lambda *_: "/", pause=pause))
    assert (len(drawn), pause.call_count) == (4, 4 * 3)
