import pytest

from tests.support.fake_ranks import FakeRanks


@pytest.fixture
def fake_ranks(tmp_path):
    ranks = FakeRanks(tmp_path)
    yield ranks
    ranks.stop()
