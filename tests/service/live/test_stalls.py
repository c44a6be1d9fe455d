"""A running job that seems stuck, and then resumes, stalls again or ends."""

from tests.service.live.conftest import hanging, stall, titles


def test_the_owner_hears_of_the_rank_and_the_line_while_the_job_hangs(site, start):
    start(name="train").hang()
    [message] = site.slack.messages
    assert titles(site) == ["Job 7 seems stuck"]
    [listed] = hanging(site)
    assert (listed.culprit_ranks, listed.call_site) == ([2], "train.py:41")
    assert stall(site).verdict.state == "hanging"


def test_each_stall_has_one_message(site, start):
    job = start()
    job.hang()
    job.resume()
    assert titles(site) == ["Job 7 has resumed"]
    job.hang(line=50)
    assert titles(site) == ["Job 7 has resumed", "Job 7 seems stuck"]
    job.end()
    assert len(site.incidents()) == 1 and len(site.slack.messages) == 2
