"""Trimming, the short cut that makes a full ring buffer quick to read, changes no digest."""

import pickle

import pytest

from tests.simulator import Fault, Layout, Recording, SimulatedJob
from triage.readers.dumps import reader, trim


@pytest.mark.parametrize("torch", ["2.3", "2.4", "2.13"])
@pytest.mark.parametrize("fault", ["stall", "unreported", "skip"])
@pytest.mark.parametrize("batched", [False, True])
def test_trimming_a_full_ring_leaves_the_digest_as_it_was(monkeypatch, torch, fault, batched):
    layout = Layout(tp=2, dp=2, pp=2, batched=batched, coalesced=batched)
    job = SimulatedJob(
        layout, Fault(fault, 3, step=68), recording=Recording(torch, buffer=499), steps=70
    )
    dumps = [job.dump(rank) for rank in (0, 3, 7)]
    trimmed = [reader.digest(data, "") for data in dumps]
    if torch == "2.13":
        assert len(trim.without_old_entries(pickle.loads(dumps[0])["entries"])) < 450
    monkeypatch.setattr(trim, "without_old_entries", lambda entries: entries)
    assert trimmed == [reader.digest(data, "") for data in dumps]
