"""A long computation for an admin pauses while the service writes, but never for long."""

from concurrent.futures import ThreadPoolExecutor, wait

from tests.service.conftest import on_one_database
from triage.service.store import database

pytestmark = on_one_database


def test_it_waits_for_the_transaction_to_end(site, monkeypatch):
    monkeypatch.setattr(database, "_LONGEST_YIELD_S", 60)
    with ThreadPoolExecutor() as pool:
        with site.context.database.transaction():
            passed = pool.submit(list, site.context.database.yielding_to_writers("abc"))
            assert not wait([passed], timeout=0.2).done
        assert passed.result(timeout=30) == ["a", "b", "c"]


def test_a_transaction_that_lasts_does_not_stop_it(site):
    with site.context.database.transaction():
        assert list(site.context.database.yielding_to_writers("abc")) == ["a", "b", "c"]
