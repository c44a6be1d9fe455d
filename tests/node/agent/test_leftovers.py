"""When the agent starts a `flush`. The flush here clears nothing, as while the service is down."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from triage.node.agent import leftovers
from triage.settings.schema import Settings


class Node:
    def __init__(self, state_dir):
        self.now = 0
        self.flush = Mock()
        self.spool = state_dir / "spool"
        self.spool.mkdir()
        self.leftovers = leftovers.Leftovers(Settings(node={"state_dir": state_dir}))

    def flushes_within(self, seconds):
        """Step as the agent does, and return how long after the call each flush came."""
        flushed_after = []
        for elapsed_s in range(0, seconds, leftovers.INTERVAL_S):
            self.flush.reset_mock()
            self.leftovers.step()
            if self.flush.called:
                flushed_after.append(elapsed_s)
            self.now += leftovers.INTERVAL_S
        return flushed_after


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(tmp_path)
    monkeypatch.setattr(leftovers, "subprocess", SimpleNamespace(run=node.flush))
    monkeypatch.setattr(leftovers, "time", SimpleNamespace(monotonic=lambda: node.now))
    assert node.flushes_within(60) == [0]
    return node


def test_a_file_that_a_hook_sends_in_time_starts_no_flush(node):
    (node.spool / "a.report").touch()
    assert node.flushes_within(15) == []
    (node.spool / "a.report").unlink()
    assert node.flushes_within(900) == []


def test_a_file_that_a_flush_cannot_clear_is_tried_every_five_minutes(node):
    (node.spool / "a.report").touch()
    assert node.flushes_within(900) == [15, 315, 615]


@pytest.mark.parametrize("was_sent_since", [True, False])
def test_such_a_file_does_not_delay_a_newer_one(node, was_sent_since):
    (node.spool / "a.report").touch()
    assert node.flushes_within(60) == [15]
    if was_sent_since:
        (node.spool / "a.report").unlink()
    (node.spool / "b.wish").touch()
    assert node.flushes_within(120) == [15]
