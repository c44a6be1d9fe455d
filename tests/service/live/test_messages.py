"""Who is told of a stall, and how often."""

from tests.service.conftest import on_one_database
from tests.service.live.conftest import NODES, hanging, stall, titles
from tests.service.live.test_stalls import RESUMED, STUCK
from tests.service.notify.test_slack import opt_out_path
from triage.service.live import messages
from triage.settings.schema import SlackSettings


@on_one_database
def test_one_nodes_word_on_whom_to_tell_is_enough(site, start):
    job = start()
    reports = [job.quiet(node) for node in NODES]
    known = {"name": "train", "alias": "5_2", "notify": "user2"}
    reports[0].attempt = job.attempt.model_copy(update=known)
    job.send(*reports)
    job.settle()
    [message] = site.slack.messages
    assert message["channel"] == "D-U2" and "Job 5_2 (train) of researcher" in message["text"]


@on_one_database
def test_an_owner_can_opt_out_from_a_stalls_message_or_in_the_job(site, start):
    start("1", notify="none").hang()
    start("2").hang()
    [message] = site.slack.messages
    path = opt_out_path(message)
    assert site.request("POST", path[:-4], data={"messages": "off"}).status_code == 404
    assert "are on" in site.request("GET", path).text
    assert "are off" in site.request("POST", path, data={"messages": "off"}).text
    job = start("3")
    job.hang()
    job.end()
    assert len(site.slack.messages) == 1
    statuses = [stall(site, 1), stall(site, 3), *site.incidents()]
    assert [each.message_status for each in statuses] == ["not sent: the owner opted out"] * 3


def test_a_flapping_job_an_array_and_a_user_each_have_a_cap(site, start, monkeypatch):
    monkeypatch.setattr(messages, "FOR_A_JOB_IN_A_DAY", 2)
    monkeypatch.setattr(messages, "FOR_A_USER_IN_AN_HOUR", 5)
    flapping = start()
    for line in (1, 2):
        flapping.hang(line=line)
        flapping.resume()
    flapping.hang(line=3)
    assert [listed.call_site for listed in hanging(site)] == ["train.py:3"]
    for task in range(3):
        start(f"1{task}", alias=f"10_{task}").hang()
    start("20").hang()
    start("21").hang()
    jobs = [title.split()[1] for title in titles(site)]
    assert jobs == ["7", "7", "10_0", "10_1", "20"]
    warned = ["may not be announced" in message["text"] for message in site.slack.messages]
    assert warned == [False, True, False, True, True]

    flapping.end()  # Its last stall had no message, so the incident gets one.
    assert "train.py:3" in site.slack.messages[5]["text"]


@on_one_database
def test_only_what_a_person_was_sent_counts_towards_that_persons_cap(site, start, monkeypatch):
    monkeypatch.setattr(messages, "FOR_A_USER_IN_AN_HOUR", 1)
    site.context.settings.slack.users["researcher"] = "none"
    start("1").hang()
    del site.context.settings.slack.users["researcher"]
    start("2", notify="user2").hang()
    start("3").hang()
    assert (titles(site, "D-U2"), titles(site)) == (["Job 2 seems stuck"], ["Job 3 seems stuck"])


@on_one_database
def test_a_webhook_posts_again_when_the_job_resumes_or_ends_and_not_between(site, start, tmp_path):
    (tmp_path / "hook").write_text(f"{site.slack.url}/hooks/C-FALLBACK")
    site.slack_settings = SlackSettings(webhook_file=tmp_path / "hook")
    job = start()
    job.hang()
    job.hang()
    job.resume()
    job.hang(line=50)
    job.lose_ranks()
    job.end()
    *alarms, verdict = titles(site, "C-FALLBACK")
    assert alarms == [STUCK, RESUMED, STUCK] and verdict.startswith("Stalled rank")
