"""A diagnosis leaves cycles behind, and the service frees them when they have become many."""

import gc
import sys

import pytest

from tests.service.conftest import on_one_database
from tests.service.live.conftest import RunningJob
from tests.support.command import SAMPLES
from triage.diagnosis.state.job import RankTrace
from triage.service import garbage
from triage.service.incidents import download

pytestmark = on_one_database


@pytest.fixture(autouse=True)
def no_automatic_collection():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def traces_in_memory():
    return sum(type(each) is RankTrace for each in gc.get_objects())


def as_many_cycles_as_a_large_job():
    cycle = [object() for _ in range(max(garbage.LEAST_BLOCKS, sys.getallocatedblocks()))]
    cycle.append(cycle)
    return cycle


WORK = {
    "a verdict": lambda site: site.run("2", SAMPLES / "stuck-loader"),
    "a look at a running job": lambda site: RunningJob(site).hang(),
    "a download": lambda site: download.prepare(site.context, 1),
}


@pytest.mark.parametrize("name", WORK)
def test_much_garbage_is_collected_after_a_diagnosis_and_a_little_is_left(site, name):
    before = traces_in_memory()
    site.run("1", SAMPLES / "stuck-loader")
    assert traces_in_memory() >= before + 4
    as_many_cycles_as_a_large_job()
    WORK[name](site)
    assert traces_in_memory() <= before


def test_a_small_diagnosis_during_a_large_one_does_not_keep_that_from_being_collected(site):
    before = sys.getallocatedblocks()
    with site.context.garbage.collected_after():
        large = as_many_cycles_as_a_large_job()
        RunningJob(site).hang()
        del large
    assert sys.getallocatedblocks() < before + garbage.LEAST_BLOCKS // 2
