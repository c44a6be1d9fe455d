"""Searches, pages of lists, and the overview, in real Chromium and on a simulated month."""

import csv
import io
from collections import Counter

import pytest
from sqlalchemy import select

from tests.service.web.browsing import NASTY, follow, press, rows
from tests.support.command import SAMPLES
from triage.demo import history
from triage.model.admin_api import IncidentSummary
from triage.service.store.tables import AttemptRow

LONG_NAME = "a_researcher_with_31_characters"


@pytest.fixture
def month(site):
    """The month's attempts, with the latest to end first."""
    history.write(site.context, history.A_MONTH)
    with site.context.database.reading() as session:
        return session.scalars(select(AttemptRow).order_by(AttemptRow.ended_at.desc())).all()


def numbers(tab, table="#incidents"):
    return [int(row[0]) for row in rows(tab, table)]


def test_a_search_is_typed_and_an_incident_leads_to_its_hosts(site, tab):
    site.run("1", SAMPLES / "stuck-loader", name=NASTY)
    site.run("2", SAMPLES / "extra-gather")

    def found(label, text):
        tab.goto(f"{site.url}/admin/incidents")
        tab.get_by_label(label).fill(text)
        with tab.expect_navigation():
            tab.keyboard.press("Enter")
        return numbers(tab)

    assert found("Ran on hosts", "N[3-4]") == [2, 1] and found("Blamed on hosts", "N[3-4]") == [1]
    assert found("Ran on hosts", "n[3-") == []
    assert "n[3- is not a list of hosts" in tab.inner_text("[role=alert]")
    assert tab.get_by_label("Ran on hosts").input_value() == "n[3-"
    assert found("Job id or name", "<SCRIPT>") == [1]
    assert "<script>alert(1)</script>" in tab.inner_text("#incidents")
    assert tab.locator("script").count() == 0 and "\x1b" not in tab.content()

    follow(tab, "#incidents", "1")
    assert "Rank 2 on n3" in tab.inner_text(".summary")
    assert tab.inner_text("#hosts p").split() == ["n3", "blamed", "n1", "n2", "n4"]
    follow(tab, "#hosts", "n3")
    assert (numbers(tab, "#blamed-incidents"), numbers(tab)) == ([1], [2, 1])
    tab.go_back()
    follow(tab, "nav", "Incidents")
    tab.get_by_label("Cause").select_option("Mismatched collectives")
    press(tab, "main", "Search")
    assert numbers(tab) == [2]


def test_a_list_has_its_total_and_pages_both_ways_by_keyboard(site, tab, month):
    def go(name):
        tab.locator("#ran").get_by_role("link", name=name).focus()
        with tab.expect_navigation():
            tab.keyboard.press("Enter")
        return numbers(tab)

    ran = [attempt.id for attempt in month if "gpu0001" in attempt.nodes]
    tab.goto(f"{site.url}/admin/hosts/simulated/gpu0001")
    tab.keyboard.press("Tab")
    assert tab.evaluate("document.activeElement.innerText") == "Skip to the content"
    assert len(ran) > 25 and tab.inner_text("#ran .total") == str(len(ran))
    assert numbers(tab) == ran[:25] and go("Next") == ran[25:50] and go("Previous") == ran[:25]

    tab.goto(f"{site.url}/admin/incidents?found_page=99")
    assert numbers(tab) == [attempt.id for attempt in month[150:]]


def test_each_figure_of_the_overview_leads_to_its_incidents(site, tab, month):
    def total_behind(link):
        tab.goto(f"{site.url}/admin/overview")
        figure = link.evaluate("a => a.querySelector('.value')?.textContent ?? a.textContent")
        with tab.expect_navigation():
            link.click()
        assert tab.inner_text("#found .total") == figure
        return int(figure)

    blamed = Counter(host for attempt in month for host in attempt.blamed_hosts)
    [(host, count)] = blamed.most_common(1)
    tab.reload()
    assert rows(tab, "#blamed-hosts")[0][:2] == [f"{host} simulated", str(count)]
    assert total_behind(tab.locator("#total-incidents a")) == len(month)
    assert total_behind(tab.locator("#blamed-hosts .figure a").first) == count
    for table in ("#by-cause", "#by-blame", "#users", "#call-sites", "svg"):
        assert 0 < total_behind(tab.locator(f"{table} a").first) < len(month)

    tab.goto(f"{site.url}/admin/overview")
    assert tab.locator("svg[role=img]").count() == 4 and tab.locator("script").count() == 0
    with tab.expect_download() as download:
        tab.locator("#export").get_by_role("link", name="hosts").click()
    exported = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert {row["host"]: int(row["incidents"]) for row in exported} == blamed


def test_every_page_fits_a_phone_and_a_long_name_cuts_off_nothing(site, tab, month):
    site.run("1", SAMPLES / "gpu-off-the-bus", name="x" * 200, user=LONG_NAME)
    [incident] = site.admin.get("/incidents", list[IncidentSummary], user=LONG_NAME)
    pages = ["", "/overview", "/overview/users", "/quarantines", "/incidents", "/nodes", "/log"]
    pages += [f"/incidents/{incident.id}", "/hosts/simulated/n4"]
    for page in pages:
        assert tab.goto(f"{site.url}/admin{page}").ok
        for width in (360, 900):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width, (page, width)
    summary = tab.locator("#incidents .text").bounding_box()
    assert summary["width"] > 200 and summary["x"] + summary["width"] <= 900
