"""What an admin's clicks do and say, in real Chromium: twice, too late, or on the wrong host."""

from tests.service.web.browsing import press, sign_in
from tests.support.command import SAMPLES


def entry(host):
    return f"[data-host={host}]"


def add(tab, hosts, reason):
    tab.locator("#several").get_by_label("Hosts").fill(hosts)
    tab.locator("#several").get_by_label("Reason").fill(reason)
    press(tab, "#several", "Add")


def test_a_double_click_is_carried_out_once_and_says_so(site, tab):
    site.alert("n2")
    site.alert("n3", code="Xid 48")
    site.order("confirm", "n3")
    tab.reload()

    def send_twice(route):
        """The first click's request arrives, and the second click drops its answer."""
        route.fetch(max_redirects=0)
        route.continue_()

    tab.route("**/admin/orders", send_twice)
    press(tab, entry("n2"), "Confirm")
    assert tab.inner_text("[role=status]") == "n2: Confirmed. It stays out of service."
    press(tab, entry("n2"), "Release")
    assert tab.inner_text("[role=status]") == "n2: Being released."
    assert [line.what for line in site.history("n2").log] == ["release", "confirm", "drain"]
    # If the next page is quicker than the second click, that click must not hit another host.
    at_first = """() => {
        document.getAnimations({subtree: true}).forEach(each => each.cancel());
        const shield = document.querySelector(".shield");
        shield.replaceWith(shield.cloneNode());
        return document.elementFromPoint(200, 200).className;
    }"""
    assert tab.evaluate(at_first) == "shield"
    tab.wait_for_selector(".shield", state="hidden")


def test_an_older_page_cannot_dismiss_what_another_admin_has_confirmed(site, tab):
    site.alert("n2")
    site.settle()
    tab.reload()
    site.order("confirm", "n2")
    tab.locator(entry("n2")).get_by_label("Note").fill("looks fine")
    press(tab, entry("n2"), "Dismiss")
    assert tab.inner_text("[role=alert]") == (
        "Nothing was done: n2 has changed since that page was loaded "
        "(the last change: confirm, by admin). Look at it again."
    )
    assert tab.locator(entry("n2")).get_by_label("Note").input_value() == "looks fine"

    site.order("add", "n2", note="keep it out")
    press(tab, entry("n2"), "Dismiss")
    assert "(the last change: add, by admin)" in tab.inner_text("[role=alert]")

    site.order("confirm", "n2", note="it is bad")
    tab.locator("#several").get_by_label("Hosts").fill("n2")
    press(tab, "#several", "Dismiss")
    assert "n2 has changed" in tab.inner_text("[role=alert]") and site.states() == {"n2": "drained"}
    press(tab, "#several", "Dismiss")  # Now the admin has seen it.
    assert site.states() == {"n2": "releasing"}


def test_adding_a_drained_host_confirms_nothing_and_says_so(site, tab):
    site.alert("n2")
    site.settle()
    add(tab, "n[2-3]", "ticket 9")
    assert tab.locator("#result p").all_inner_texts() == [
        "n2: Already quarantined. Your reason is kept as a note, and is not a confirmation.",
        "n3: Added. It is being drained.",
    ]
    assert [(q.host, q.review, [line.note for line in q.notes]) for q in site.quarantines()] == [
        ("n2", None, ["ticket 9"]),
        ("n3", "confirmed", []),
    ]


def test_releasing_a_host_that_someone_else_holds_says_that_it_is_still_out(site, tab):
    site.scheduler.reasons["n2"] = "new fans"
    site.alert("n2")
    site.settle()
    site.order("add", "n3", note="cables")
    site.scheduler.reasons["n3"] = "BIOS"
    tab.reload()
    press(tab, entry("n2"), "Release")
    assert tab.inner_text("#result") == (
        "n2: Taken off the list, but STILL OUT OF SERVICE: someone else has drained it."
    )
    press(tab, entry("n3"), "Release")
    site.settle()
    tab.reload()
    tab.get_by_text("Released hosts are still out of service").click()
    assert "n3: BIOS" in tab.inner_text("#alarms")
    assert site.scheduler.reasons == {"n2": "new fans", "n3": "BIOS"}


def test_an_action_keeps_its_place_and_a_dismissed_proposal_is_called_false(site, tab):
    site.scheduler.hosts = hosts = [f"n{number}" for number in range(1, 42)]
    site.settle()
    site.order("add", *hosts[4:], note="old")
    site.admin.post("/pause", {"paused": True}, dict)
    site.alert("n2")
    tab.reload()
    first_screen = tab.viewport_size["height"]
    assert tab.locator("#alarms").bounding_box()["y"] < tab.locator(entry("n2")).bounding_box()["y"]
    assert tab.locator(entry("n2")).bounding_box()["y"] < first_screen
    press(tab, entry("n2"), "Dismiss")
    assert tab.inner_text("#result") == "n2: Called false. Closed. It stays in service."
    assert tab.locator("#score p").all_inner_texts() == [
        "Called false: 1.",
        "Automatic quarantines: 0 in all, 0 confirmed, 0 called false.",
        "Proposals: 1 in all, 0 confirmed, 1 called false.",
    ]

    tab.goto(f"{site.url}/admin?quarantined_page=3")
    host = tab.locator("#quarantined .entry").nth(7).get_attribute("data-host")
    press(tab, entry(host), "Release")
    assert tab.inner_text("#quarantined .pager span") == "21–30 of 37"  # noqa: RUF001
    assert 0 < tab.locator("#result").bounding_box()["y"] < first_screen
    assert tab.locator("#quarantined .entry:has(~ #result)").count() == 7
    assert tab.evaluate("document.activeElement.id") == "result"


def test_an_expired_form_says_so_and_signing_in_keeps_a_links_filter(site, tab, later):
    later(12 * 3600 + 1)
    press(tab, "main", "Pause")
    assert tab.inner_text("[role=alert]").startswith("Your sign-in had expired, so nothing was")
    tab.goto(link := f"{site.url}/admin/incidents?user=ann&host=n%5B1-2%5D")
    sign_in(tab, site)
    assert tab.url == link and tab.get_by_label("Ran on hosts").input_value() == "n[1-2]"

    tab.goto(f"{site.url}/admin/orders")  # As a browser does that restores a tab.
    assert tab.url == f"{site.url}/admin"
    tab.evaluate("document.querySelector('main [name=form_key]').value = 'of an earlier sign-in'")
    press(tab, "main", "Pause")
    assert tab.inner_text("[role=alert]").startswith("That page is from an earlier sign-in")
    assert not site.admin.get("/standing", dict)["paused"]


def test_a_cut_off_link_gets_a_page_that_says_what_to_do(site, tab):
    site.run("1", SAMPLES / "stuck-loader")
    whole = site.incidents()[0].report_url
    links = {whole[:-3], *(site.url + path for path in ("/rep", "/report/1", "/report/x/y"))}
    for link in links:
        assert tab.goto(link).status == 404
        assert tab.inner_text("[role=alert]") == "This link opens nothing."
        assert "cut off" in tab.inner_text("main")
    assert site.request("GET", "/v1/nothing").json() == {"detail": "Not Found"}


def test_once_the_page_says_off_no_job_can_send_that_user_a_message(site, tab):
    stall = SAMPLES / "stuck-loader"
    site.run("1", stall)
    tab.goto(site.context.opt_out_url(1))
    press(tab, "main", "Turn them off")
    assert tab.inner_text("h1") == "Messages to researcher are off"
    site.run("2", stall, notify="researcher")
    site.run("3", stall, notify="researcher@example.org")
    site.run("4", stall, notify="C0GONE000")
    site.run("5", stall, user="user2", notify="researcher@example.org")
    assert [message["channel"] for message in site.slack.messages] == ["D-U1", "D-U2"]
    statuses = [incident.message_status for incident in site.incidents()]
    assert statuses[:3] == ["sent", *["not sent: the owner opted out"] * 2]
    assert statuses[3].startswith("not sent: Slack said") and statuses[4] == "sent"
