"""What admins see of the jobs that hang now: on their page, in Chromium, and in a terminal."""

import json

from typer.testing import CliRunner

from tests.service.conftest import on_one_database
from tests.service.web.browsing import NASTY
from tests.service.web.conftest import tab  # noqa: F401
from triage.cli import incidents


@on_one_database
def test_the_page_lists_what_hangs_now_and_a_users_text_stays_text(site, start, tab):  # noqa: F811
    assert tab.inner_text("#hanging") == "Jobs that seem stuck now 0\n\nNone."
    job = start(name=NASTY)
    job.hang()
    tab.reload()
    assert tab.inner_text("#hanging h2") == "Jobs that seem stuck now 1"
    [row] = tab.locator("#hanging tr").all()[1:]
    name, user, since, ranks, line, summary = row.locator("td").all_inner_texts()
    assert (user, ranks, line) == ("researcher", "rank 2", "train.py:41")
    assert name.startswith("7") and "<script>alert(1)</script>" in name
    assert "UTC" in since and summary.startswith("Rank 2 on n3")
    assert tab.locator("script").count() == 0
    assert "<!channel>" not in site.slack.messages[0]["text"]

    row.get_by_role("link", name="7").click()
    assert "train.py:41" in tab.inner_text(".summary") and tab.locator("script").count() == 0
    assert "seems stuck" in tab.inner_text("header").lower()
    job.resume()
    tab.reload()
    assert "resumed" in tab.inner_text("header").lower()
    tab.goto(site.url)
    assert tab.inner_text("#hanging") == "Jobs that seem stuck now 0\n\nNone."


@on_one_database
def test_the_command_lists_what_hangs_now(site, start, monkeypatch):
    monkeypatch.setattr(incidents, "admin_client", lambda: site.admin)

    def output(*options):
        return CliRunner().invoke(incidents.app, ["hanging", *options]).output

    assert output() == "No watched job seems stuck now.\n"
    start().hang()
    assert "train.py:41" in output()
    [listed] = json.loads(output("--json"))
    assert (listed["job_id"], listed["state"], listed["culprit_ranks"]) == ("7", "hanging", [2])
