"""Messages through the real slack-sdk, to the stand-in."""

import re

import pytest

from tests.service.conftest import on_one_database
from tests.support.command import SAMPLES
from triage.service.context import Context
from triage.service.notify import outbox
from triage.service.notify.messengers import slack_for
from triage.settings.schema import SlackSettings
from triage.util.errors import TriageError

STALL = SAMPLES / "stuck-loader"


@on_one_database
@pytest.mark.parametrize(
    ("changes", "channel"),
    [
        ({}, "D-U1"),
        ({"email_pattern": None, "users": {"researcher": "U1"}}, "D-U1"),
        (
            {"email_pattern": "{user}@elsewhere.example", "fallback_channel": "C-FALLBACK"},
            "C-FALLBACK",
        ),
    ],
)
def test_the_owner_is_found_by_address_or_map_or_else_the_channel_is_told(site, changes, channel):
    site.slack_settings = site.slack_settings.model_copy(update=changes)
    site.run("1", STALL)
    [message] = site.slack.messages
    assert message["channel"] == channel
    assert "probably your code" in message["text"] and "Rank 2 on n3" in message["text"]
    assert site.incidents()[0].report_url in str(message["blocks"])


def test_a_jobs_name_stays_text(site):
    site.run("1", STALL, name="<!channel> <https://x.example|click> \x1b[2J")
    [message] = site.slack.messages
    assert "<" not in message["text"] and "\x1b" not in message["text"]
    holders = [block["text"]["type"] for block in message["blocks"] if "<!channel>" in str(block)]
    assert holders == ["plain_text"]


@pytest.mark.parametrize(
    ("failure", "pause_s"),
    [
        ((429, {"Retry-After": 30}, {"error": "ratelimited"}), 30),
        ((200, {}, {"error": "internal_error"}), 1),
        ((502, {}, "<html>Bad gateway</html>"), 1),
    ],
)
def test_a_failed_message_is_sent_once_after_the_pause(site, later, failure, pause_s):
    site.slack.failures.append(failure)
    site.run("1", STALL)
    assert site.incidents()[0].message_status.startswith("will retry")
    later(pause_s - 20)
    site.settle()
    assert site.slack.messages == []
    later(pause_s + 1)
    site.settle()
    site.settle()
    assert (len(site.slack.messages), site.incidents()[0].message_status) == (1, "sent")


def test_without_slack_the_incident_says_why_nobody_was_told(site):
    site.slack_settings = SlackSettings()
    site.run("1", STALL)
    assert (
        site.incidents()[0].message_status
        == "not sent: neither slack.token_file nor slack.webhook_file is set"
    )


def deliver(site, later, seconds=30):
    for second in range(seconds):
        later(second * 2, everywhere=True)
        site.settle()


def opt_out_path(message):
    found = re.search(r"(/messages/[^|]+)\|", str(message["blocks"]))
    return found and found[1]


@on_one_database
@pytest.mark.parametrize(
    ("notify", "channels"),
    [
        ("user2", ["D-U2"]),
        ("user3@example.org", ["D-U3"]),
        ("C0TEAM000", ["C0TEAM000"]),
        ("C0GONE000", ["D-U1"]),
        ("none", []),
    ],
)
def test_a_job_can_name_whom_to_tell_and_only_its_owner_gets_the_opt_out(site, notify, channels):
    site.run("1", STALL, notify=notify)
    assert [message["channel"] for message in site.slack.messages] == channels
    assert all(bool(opt_out_path(m)) == (m["channel"] == "D-U1") for m in site.slack.messages)


@on_one_database
def test_a_job_cannot_write_in_the_admins_channel(site):
    site.slack_settings = site.slack_settings.model_copy(update={"admin_channel": "C0TEAM000"})
    site.run("1", STALL, notify="C0TEAM000")
    assert [message["channel"] for message in site.slack.messages] == ["D-U1"]


def test_an_owner_opts_out_and_in_again_by_the_link(site):
    site.run("1", STALL)
    path = opt_out_path(site.slack.messages[0])
    assert "are on" in site.request("GET", path).text
    report = site.incidents()[0].report_url.removeprefix(site.url)
    assert site.request("POST", report.replace("report", "messages")).status_code == 404
    assert "are off" in site.request("POST", path, data={"messages": "off"}).text
    site.run("2", STALL)
    site.request("POST", path, data={"messages": "on"})
    site.run("3", STALL)
    statuses = [incident.message_status for incident in site.incidents()]
    assert statuses == ["sent", "not sent: the owner opted out", "sent"]


@on_one_database
def test_an_array_makes_one_thread_of_bounded_length_within_the_rate_limit(site, jobs, later):
    for task in range(14):
        site.run(str(task), jobs["says n3 failed"], family="0")
    deliver(site, later)
    first, *replies = site.slack.to("D-U1")
    assert [reply["thread_ts"] for reply in replies] == [str(site.slack.messages.index(first))] * 10
    assert "13 more times" in first["text"] and "thread_ts" not in first
    assert site.incidents()[-1].message_status == "counted in the message about incident 1"


@on_one_database
def test_a_thread_keeps_its_order_through_an_outage_and_a_restart(site, later):
    site.slack.failures += [(503, {}, "down")] * 3
    site.run("1", STALL, name="train")
    site.run("2", STALL, name="train")
    site.context = Context(site.cluster.settings, site.clock)
    deliver(site, later)
    assert [("Job 1" in m["text"], m.get("thread_ts")) for m in site.slack.messages] == [
        (True, None),
        (False, "0"),
    ]


def test_nothing_is_sent_while_slack_asks_for_a_pause(site):
    site.slack.failures.append((429, {"Retry-After": 600}, {"error": "ratelimited"}))
    site.alert("n1")
    site.alert("n2")
    messenger = slack_for(site.slack_settings, site.clock)
    for _ in range(3):
        outbox.send_due(site.context, messenger)
    assert site.slack.calls == 1


@on_one_database
def test_the_message_says_the_machine_and_what_to_exclude(site):
    site.run("1", SAMPLES / "gpu-off-the-bus")
    [message] = site.slack.to("D-U1")
    assert message["text"].startswith("Hardware fault: the machine")
    assert "--exclude=n4" in message["text"] and len(message["text"]) < 900


@on_one_database
def test_a_webhook_serves_a_site_with_no_bot_and_repeats_nothing(site, tmp_path, later):
    for name in ("C-FALLBACK", "C-ADMINS"):
        (tmp_path / name).write_text(f"{site.slack.url}/hooks/{name}\n")
    site.slack_settings = SlackSettings(
        webhook_file=tmp_path / "C-FALLBACK", admin_webhook_file=tmp_path / "C-ADMINS"
    )
    site.slack.failures.append((429, {"Retry-After": 3}, "rate_limited"))
    site.run("1", STALL, name="train")
    site.run("2", STALL, name="train")
    site.run("3", SAMPLES / "gpu-off-the-bus", name="train")
    deliver(site, later, 5)
    titles = [m["text"].splitlines()[0] for m in site.slack.to("C-FALLBACK")]
    assert titles == ["Stalled rank: probably your code", "Hardware fault: the machine"]
    assert len(site.told_admins()) == 1 and not any(map(opt_out_path, site.slack.messages))


def test_a_new_cause_is_posted_however_long_the_thread(site, jobs, later):
    for task in range(12):
        site.run(str(task), jobs["says n3 failed"], family="0")
    site.run("12", SAMPLES / "gpu-off-the-bus", family="0")
    deliver(site, later)
    assert any(message["text"].startswith("Hardware fault") for message in site.slack.to("D-U1"))


@on_one_database
def test_a_sweep_with_one_bug_makes_one_thread(site, later):
    for job in range(3):
        site.run(str(job), SAMPLES / "extra-gather", name=f"lr-{job}")
    deliver(site, later, 5)
    assert ["thread_ts" in message for message in site.slack.to("D-U1")] == [False, True, True]


def test_a_webhook_hears_of_further_hosts_in_an_alarm(site, tmp_path, later):
    (tmp_path / "hook").write_text(f"{site.slack.url}/hooks/C-ADMINS")
    site.slack_settings = SlackSettings(admin_webhook_file=tmp_path / "hook")
    site.configure("policy", mode="observe", max_quarantined_share=1)
    site.alert("n1")
    site.settle()
    site.alert("n2")
    deliver(site, later, 3)
    assert "n2: Xid 79" in site.slack.to("C-ADMINS")[-1]["text"]


@on_one_database
@pytest.mark.parametrize(
    "code",
    [
        "restricted_action_read_only_channel",
        "restricted_action_thread_only_channel",
        "restricted_action_non_threadable_channel",
        "no_permission",
        "an_error_that_slack_adds_later",
    ],
)
def test_a_channels_lasting_refusal_sends_the_message_to_the_owner(site, code):
    site.slack.failures.append((200, {}, {"error": code}))
    site.run("1", STALL, notify="C0TEAM000")
    assert [message["channel"] for message in site.slack.messages] == ["D-U1"]
    assert site.incidents()[0].message_status == "sent"


@on_one_database
def test_without_the_scopes_for_addresses_the_fallback_channel_is_told(site):
    site.slack.scopes = {"chat:write"}
    site.slack_settings = site.slack_settings.model_copy(update={"fallback_channel": "C-FALLBACK"})
    site.run("1", STALL, notify="user2@example.org")
    assert [message["channel"] for message in site.slack.messages] == ["C-FALLBACK"]


def test_what_the_admins_channel_refuses_goes_to_the_fallback_but_its_test_fails(site):
    channels = {"admin_channel": "C-ARCHIVED", "fallback_channel": "C-FALLBACK"}
    site.slack_settings = site.slack_settings.model_copy(update=channels)
    site.context.settings.slack = site.slack_settings
    site.alert("n1")
    site.settle()
    with pytest.raises(TriageError, match="channel_not_found"):
        site.admin.post("/slack-test", {}, str)
    assert [(m["channel"], m["text"][:17]) for m in site.slack.messages] == [
        ("C-FALLBACK", "n1 is quarantined")
    ]


def test_a_message_waits_three_days_for_a_revoked_token_and_then_for_the_admin(site, later):
    site.slack.failures += [(200, {}, {"error": "token_revoked"})] * 3
    site.run("1", STALL)
    statuses = []
    for days in (2.9, 3.1, 4):
        later(days * 86400)
        site.settle()
        statuses.append(site.incidents()[0].message_status)
    given_up = "not sent in 3 days: Slack said token_revoked"
    assert statuses == ["will retry: Slack said token_revoked", given_up, given_up]
    with site.context.database.transaction() as session:
        outbox.send_again(session, site.clock.now())
    site.settle()
    assert site.incidents()[0].message_status == "sent"


def test_an_array_task_is_named_as_its_owner_knows_it(site):
    site.run("1236", STALL, name="sweep", family="1234", alias="1234_2")
    [incident] = site.incidents()
    assert "Job 1234_2 (sweep) of researcher" in site.slack.messages[0]["text"]
    assert "job 1234_2 (sweep)" in site.request("GET", incident.report_url[len(site.url) :]).text
    assert (incident.job_id, incident.alias) == ("1236", "1234_2")
