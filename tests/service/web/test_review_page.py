"""The admins' pages, in real Chromium and as a forger would call them."""

import re

import pytest
import requests

from tests.service.web.browsing import NASTY, follow, press, rows, token
from tests.support.command import SAMPLES
from triage.client import Client
from triage.demo.simulated_actions import QueuedJob
from triage.model.actions.burn_in import BurnInReport, BurnInTest
from triage.model.node_health import Heartbeat
from triage.node import heartbeat
from triage.util.errors import TriageError


def test_an_admin_signs_in_confirms_and_releases(site, tab):
    site.run("1", SAMPLES / "gpu-off-the-bus")
    tab.reload()
    entry = "#quarantined [data-host=n4]"
    assert "GPU has fallen off the bus" in tab.inner_text(entry)
    tab.locator(entry).get_by_label("Note").fill("ticket 12")
    press(tab, entry, "Confirm")
    assert tab.inner_text("#result") == "n4: Confirmed. It stays out of service."
    assert tab.inner_text(f"{entry} .admin-note") == "admin (confirm, 0 min ago): ticket 12"
    assert "1 in all, 1 confirmed, 0 called false" in tab.inner_text("#score")

    follow(tab, entry, "n4")
    assert "hardware_fault" in tab.inner_text("#incidents") and "Xid" in tab.inner_text("#signs")
    press(tab, "[data-host=n4]", "Release")
    site.settle()
    assert site.scheduler.reasons == {}
    log = [row[1:] for row in rows(tab, "#log")]
    assert log[:2] == [["admin", "release", "n4", ""], ["admin", "confirm", "n4", "ticket 12"]]
    assert log[2][:2] == ["the policy", "drain"]

    press(tab, "nav", "Sign out")
    assert tab.inner_text("h1") == "Sign in"


def test_hosts_are_added_by_range_dismissed_and_checked_against_the_scheduler(site, tab):
    def order(hosts, verb):
        tab.locator("#several").get_by_label("Hosts").fill(hosts)
        tab.locator("#several").get_by_label("Reason").fill("new cables")
        press(tab, "#several", verb)
        site.settle()

    site.settle()
    order("n[3-5]", "Add")
    assert "not among the scheduler's nodes: n5" in tab.inner_text("[role=alert]")
    order("n1;reboot", "Add")
    slip = "Nothing was done: n1;reboot is not a host's name; write hosts as in n[1-4],n7."
    for _ in ("at first", "after a reload"):
        assert tab.inner_text("#several [role=alert]") == slip and site.scheduler.reasons == {}
        assert tab.locator("#several").get_by_label("Hosts").input_value() == "n1;reboot"
        assert tab.locator("#several").get_by_label("Reason").input_value() == "new cables"
        tab.reload()
    order("n[1-3]", "Add")
    assert site.scheduler.reasons == dict.fromkeys(["n1", "n2", "n3"], "nccl-triage: new cables")
    assert tab.inner_text("#result") == "n[1-3]: Added. It is being drained."
    order("n1 n2", "Dismiss")
    assert list(site.scheduler.reasons) == ["n3"]


def test_a_page_left_open_cannot_dismiss_a_fault_that_came_since(site, tab, jobs):
    site.run("1", jobs["says n3 failed"])
    tab.reload()
    site.alert("n3")
    press(tab, "#proposed [data-host=n3]", "Dismiss")
    assert "has changed" in tab.inner_text("[role=alert]") and site.states() == {"n3": "draining"}


def test_a_page_left_open_cannot_release_a_second_fault_of_a_drained_host(site, tab):
    site.alert("n3")
    site.settle()
    tab.reload()
    site.alert("n3", job_id="10", position=2, code="Xid 48", lasted_s=600)
    press(tab, "#quarantined [data-host=n3]", "Release")
    assert "has changed" in tab.inner_text("[role=alert]") and site.states() == {"n3": "drained"}


def test_a_message_that_cannot_be_delivered_shows_and_can_be_sent_again(site, tab):
    site.slack.failures.append((200, {}, {"error": "not_in_channel"}))
    site.alert("n2")
    site.settle()
    tab.reload()
    assert "not_in_channel" in tab.inner_text("#failures") and site.slack.messages == []
    press(tab, "#failures", "Send again")
    site.settle()
    tab.reload()
    assert tab.locator("#failures").count() == 0 and site.told_admins() == ["n2 is quarantined"]


def test_the_pause_switch_is_on_the_page(site, tab):
    press(tab, "main", "Pause")
    assert not site.alert("n2")
    press(tab, "main", "Unpause")
    assert site.alert("n3")


@pytest.fixture
def visitor(site):
    with requests.Session() as session:
        session.trust_env = False
        data = {"token": token(site), "back": "//elsewhere.example"}
        page = session.post(f"{site.url}/admin/sign-in", data)
        assert page.url == f"{site.url}/admin"
        session.form_key = re.search(r'name="form_key" value="(\w+)"', page.text)[1]
        yield session


def test_without_an_admins_credential_every_page_answers_401(site):
    pages = ["", "/incidents", "/incidents/1", "/hosts/simulated/n1", "/log", "/stalls/1"]
    pages += ["/overview", "/overview/hosts", "/overview/users.csv", "/quarantines", "/nodes"]
    assert {site.request("GET", f"/admin{page}").status_code for page in pages} == {401}
    forms = ["orders", "pause", "send-again", "sign-out"]
    assert {site.request("POST", f"/admin/{form}").status_code for form in forms} == {401}
    for who in ("n1", "controller"):
        answer = site.request("POST", "/admin/sign-in", data={"token": token(site, who)})
        assert answer.status_code == 401 and not answer.cookies


def test_a_form_needs_its_key_and_must_come_from_this_site(site, visitor):
    site.alert("n2")

    def release(key=visitor.form_key, **headers):
        data = {"verb": "release", "hosts": "n2", "form_key": key}
        return visitor.post(f"{site.url}/admin/orders", data, headers=headers).status_code

    assert release(key="") == release(Origin="http://elsewhere.example") == 403
    assert release(Origin="null") == release(**{"Sec-Fetch-Site": "same-site"}) == 403
    assert site.states() == {"n2": "draining"}
    assert release(Origin=site.url) == 200 and site.states() == {"n2": "releasing"}


def test_a_cookie_is_dead_after_signing_out_and_after_twelve_hours(site, visitor, later):
    kept = {"Cookie": f"nccl_triage_admin={visitor.cookies['nccl_triage_admin']}"}
    later(12 * 3600 + 1)
    assert site.request("GET", "/admin", headers=kept).status_code == 401
    later(0)
    assert site.request("GET", "/admin", headers=kept).status_code == 200
    visitor.post(f"{site.url}/admin/sign-out", {"form_key": visitor.form_key})
    assert site.request("GET", "/admin", headers=kept).status_code == 401


def test_a_blind_spot_shows_on_the_first_page_and_leads_the_list_of_nodes(site, tab):
    site.settle()
    assert not tab.locator("#blind-spots").count()
    client = Client(site.cluster.nodes["n3"], "node")
    client.post("/heartbeats", Heartbeat(node="n3", version=NASTY, kernel_log_problem=NASTY), bool)
    heartbeat.send(site.cluster.nodes["n1"], "n1", 60)
    site.cluster.nodes["n4"].node.token_file.write_text("wrong")
    with pytest.raises(TriageError):
        heartbeat.send(site.cluster.nodes["n4"], "n4", 60)
    tab.reload()
    assert "unseen on n[3-4]" in tab.inner_text("#blind-spots")
    tab.get_by_role("link", name="See why").click()
    nodes = rows(tab, "#nodes")
    assert [(row[0][:2], row[1], row[4], row[5], row[6]) for row in nodes] == [
        ("n4", "token refused", "unknown", "unknown", "refused"),
        ("n2", "never heard", "unknown", "unknown", "unknown"),
        ("n3", "kernel log unreadable", "unreadable", "0", "accepted"),
        ("n1", "ok", "readable", "0", "accepted"),
    ]
    assert nodes[2][7].startswith("<script>alert(1)</script>")


def test_a_burn_in_is_asked_for_by_button_and_its_output_is_shown_as_text(site, tab):
    site.add_actions()
    site.run("1", SAMPLES / "gpu-off-the-bus")
    tab.reload()
    entry = "#quarantined [data-host=n4]"
    press(tab, entry, "Test")
    assert "Burn-in waiting" in tab.inner_text(entry)
    assert tab.locator(entry).get_by_role("button", name="Test").count() == 0

    test = BurnInTest(name="dcgmi diag", outcome="failed", summary="GPU 3", output=NASTY)
    report = BurnInReport(outcome="failed", summary="dcgmi diag: GPU 3", tests=[test])
    site.scheduler.burn_in_runner.reports["n4"] = report
    site.settle()
    tab.reload()
    assert "Burn-in failed: dcgmi diag: GPU 3" in tab.inner_text(entry)
    with tab.expect_navigation():
        tab.locator(entry).get_by_role("link", name="Output").click()
    tab.get_by_text("dcgmi diag: failed.").click()
    assert tab.inner_text("pre") == NASTY


def test_what_was_done_to_a_job_is_listed_and_leads_to_its_report(site, tab):
    site.add_actions()
    site.configure("healing", enabled=True)
    site.queue["1"] = QueuedJob("requeue", state="failed")
    site.run("1", SAMPLES / "gpu-off-the-bus", allows="requeue")
    site.settle()
    for page in ("/admin/log", "/admin"):
        tab.goto(site.url + page)
        cells = tab.locator("#job-actions td").all_inner_texts()
        assert cells[1:6] == ["1", "researcher", "requeue", "done", "its owner's consent"]
    with tab.expect_navigation():
        tab.locator("#job-actions").get_by_role("link").click()
    assert "Hardware fault" in tab.inner_text("h1")
