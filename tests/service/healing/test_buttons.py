"""Clicks, from the stand-in for Slack's Socket Mode to what they do."""

import pytest

from tests.service.conftest import on_one_database
from tests.service.healing.conftest import done
from tests.service.live.conftest import hanging, titles
from tests.support.command import SAMPLES
from tests.support.slack_sockets import SocketStandIn
from tests.support.slack_standin import APP_TOKEN
from tests.support.waiting import eventually
from triage.model.actions.burn_in import BurnInReport
from triage.service.buttons import socket_mode
from triage.util.errors import TriageError

OWNER, ADMIN, OTHER = "U1", "U2", "U3"


class Slack:
    def __init__(self, site, sockets):
        self.site, self.sockets = site, sockets

    def buttons(self, channel, index=0):
        """By their labels, in the message as it is now."""
        blocks = self.site.slack.to(channel)[index]["blocks"]
        rows = [block["elements"] for block in blocks if block["type"] == "actions"]
        return {button["text"]["text"]: button for row in rows for button in row}

    def says(self, channel, index=0):
        blocks = self.site.slack.to(channel)[index]["blocks"]
        return [block["text"]["text"] for block in blocks if "text" in block]

    def press(self, member, button, until):
        self.sockets.click(member, "C-ADMINS", button)
        eventually(lambda: self.site.settle() or until())

    def refusal(self, member, button):
        """Press a button, and return what only that member is told."""
        count = len(self.site.slack.whispers)
        self.press(member, button, lambda: len(self.site.slack.whispers) > count)
        assert self.site.slack.whispers[-1]["user"] == member
        return self.site.slack.whispers[-1]["text"].removeprefix("Nothing was done. ")


@pytest.fixture
def slack(site, start, tmp_path):
    (tmp_path / "app.token").write_text(APP_TOKEN)
    more = {"app_token_file": tmp_path / "app.token", "admins": ["nobody", "user2"]}
    site.context.settings.slack = site.slack_settings.model_copy(update=more)
    with SocketStandIn() as sockets:
        site.slack.socket_url = sockets.url
        with socket_mode.listening(site.context):
            yield Slack(site, sockets)


def test_only_the_owner_requeues_and_only_that_attempt_and_only_once(site, start, slack):
    job = start(allows="", notify="user3@example.org")
    job.hang()
    buttons = slack.buttons("D-U3")
    assert list(buttons) == ["Requeue", "Cancel", "It is not stuck"]
    for member in (OTHER, ADMIN):
        refusal = slack.refusal(member, buttons["Requeue"])
        assert refusal == "Only the job's owner, researcher, can press this."

    slack.press(OWNER, buttons["Requeue"], lambda: job.queued.state == "held")
    assert slack.buttons("D-U3") == {} and 'researcher pressed "Requeue".' in slack.says("D-U3")
    job.next_attempt().hang()
    assert 'researcher pressed "Requeue".' in slack.says("D-U3")
    for label in ("Requeue", "Cancel"):
        assert slack.refusal(OWNER, buttons[label]) == "This message has been answered already."
    assert (job.queued.state, done(site)) == ("running", [("7", "requeue", "done")])


@on_one_database
def test_not_stuck_takes_the_alarm_back_and_spares_a_job_that_allows_a_requeue(site, start, slack):
    job = start()
    job.hang()
    slack.sockets.renew()
    slack.press(OWNER, slack.buttons("D-U1")["It is not stuck"], lambda: not hanging(site))
    job.go_on_hanging()
    job.go_on_hanging()
    assert (titles(site), done(site)) == (["Job 7 is not stuck"], [])
    assert 'researcher pressed "It is not stuck".' in slack.says("D-U1")


@on_one_database
def test_a_button_is_offered_and_taken_only_while_it_applies(site, start, slack):
    bug, paused = start("7", ""), start("8", "")
    bug.mismatch()
    paused.hang()
    assert list(slack.buttons("D-U1", 0)) == ["Cancel", "It is not stuck"]
    cancel, requeue = slack.buttons("D-U1", 0)["Cancel"], slack.buttons("D-U1", 1)["Requeue"]
    paused.resume()
    for button in (requeue, cancel | {"action_id": "requeue"}):
        assert slack.refusal(OWNER, button) == "That no longer applies to this attempt of the job."
    assert "does not know" in slack.refusal(OWNER, cancel | {"value": "9" * 30})

    bug.mismatch()
    slack.press(OWNER, cancel, lambda: bug.queued.state == "cancelled")
    assert done(site) == [("7", "cancel", "done")]
    site.configure("healing", enabled=False)
    start("9").hang()
    assert list(slack.buttons("D-U1", -1)) == ["It is not stuck"]


@on_one_database
def test_a_click_while_the_admins_have_paused_is_shown_and_can_be_made_again(site, start, slack):
    job = start(allows="")
    job.hang()
    requeue = slack.buttons("D-U1")["Requeue"]
    site.admin.post("/pause", {"paused": True}, dict)
    for _ in range(2):
        assert "have paused" in slack.refusal(OWNER, requeue)
    assert done(site) == [("7", "requeue", "withheld")]
    site.admin.post("/pause", {"paused": False}, dict)
    slack.press(OWNER, requeue, lambda: job.queued.state == "held")


def test_an_admin_confirms_tests_and_releases_and_the_message_says_who(site, slack):
    site.run("1", SAMPLES / "gpu-off-the-bus")
    first = slack.buttons("C-ADMINS")
    assert list(first) == ["Confirm", "Dismiss", "Test", "Release"]
    assert (
        slack.refusal(OWNER, first["Release"]) == "Only the admins in slack.admins can press this."
    )

    slack.press(ADMIN, first["Confirm"], lambda: "Confirm" not in slack.buttons("C-ADMINS"))
    assert "has changed since you saw it" in slack.refusal(ADMIN, first["Dismiss"])
    site.scheduler.burn_in_runner.reports["n4"] = BurnInReport(outcome="passed", summary="all")
    test = slack.buttons("C-ADMINS")["Test"]
    slack.press(ADMIN, test, lambda: "Burn-in passed: all" in slack.says("C-ADMINS"))
    assert "has changed since you saw it" in slack.refusal(ADMIN, test)

    slack.press(ADMIN, slack.buttons("C-ADMINS")["Release"], lambda: not site.scheduler.reasons)
    assert slack.buttons("C-ADMINS") == {}
    assert slack.says("C-ADMINS")[-1] == (
        "Confirmed by user2 in Slack. A burn-in was asked for by user2 in Slack. "
        "Released by user2 in Slack."
    )
    assert [line.who for line in site.history("n4").log][:2] == ["user2 in Slack"] * 2


@on_one_database
def test_a_proposed_host_has_its_buttons_in_the_alarm(site, slack):
    site.configure("policy", exempt_hosts=["n[1-4]"])
    site.alert("n3")
    site.settle()
    buttons = slack.buttons("C-ADMINS")
    assert list(buttons) == ["Confirm", "Dismiss"]
    slack.press(ADMIN, buttons["Confirm"], lambda: site.states() == {"n3": "drained"})
    site.alert("n4", job_id="10")
    site.settle()
    assert slack.says("C-ADMINS")[-2:] == [
        "n3 is drained. Confirmed by user2 in Slack.",
        "n4 is proposed.",
    ]


@on_one_database
def test_without_an_app_token_no_message_has_a_button(site, start):
    start().hang()
    site.run("1", SAMPLES / "gpu-off-the-bus")
    kinds = {block["type"] for message in site.slack.messages for block in message["blocks"]}
    assert (len(site.slack.messages), kinds) == (3, {"header", "section", "context"})


@on_one_database
def test_a_bot_token_in_place_of_the_app_token_is_refused_by_name(site):
    settings = site.slack_settings
    mistaken = settings.model_copy(update={"app_token_file": settings.token_file})
    with pytest.raises(TriageError, match=r"slack\.app_token_file .* begins with xapp-"):
        socket_mode.read_app_token(mistaken)
