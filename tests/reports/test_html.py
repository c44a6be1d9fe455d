"""The report page in real Chromium, and every report at 16,384 simulated ranks."""

import pytest

from tests.simulator import Fault, Layout, SimulatedJob
from tests.support.analysis import analyze
from tests.support.command import SAMPLES
from tests.support.slack_standin import within_limits
from triage.diagnosis.diagnose import diagnose
from triage.model.admin_api import IncidentSummary
from triage.model.facts.dump import Frame
from triage.reports.html import page
from triage.reports.slack.owners import Links, owner_message


@pytest.fixture
def show(browser, tmp_path):
    def open_page(verdict, width=1100):
        (tmp_path / "report.html").write_text(page(verdict), encoding="utf-8")
        tab, loaded = browser.new_page(viewport={"width": width, "height": 800}), []
        tab.on("request", lambda request: loaded.append(request.url))
        tab.goto((tmp_path / "report.html").as_uri())
        assert len(loaded) == 1
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        return tab

    return open_page


@pytest.fixture(scope="module")
def huge():
    fault = Fault("stall", 9001, "mlp", step=1)
    return SimulatedJob(Layout(tp=8, dp=256, pp=8), fault, steps=2, per_host=8).verdict()


@pytest.mark.parametrize("width", [1100, 380])
def test_the_page_leads_with_the_verdict_and_shows_each_rank(show, width):
    tab = show(analyze(SAMPLES / "extra-gather"), width)
    assert tab.inner_text("h1") == "Mismatched collectives: your code"
    assert tab.locator(".card:has(.culprit) h3").all_inner_texts() == ["n2"]
    colours = [
        tab.locator(f".card .{role}").first.evaluate(
            "tile => getComputedStyle(tile).backgroundColor"
        )
        for role in ("culprit", "waiting")
    ]
    assert colours[0] != colours[1]
    assert tab.locator("#groups tr:first-child th").all_inner_texts() == [
        "",
        "rank 1",
        "ranks 0, 2-3",
    ]
    assert [text.split()[0] for text in tab.locator("mark").all_inner_texts()] == ["train_step"] * 2


def test_markup_in_a_dump_is_shown_as_text(show):
    markup = "<img src=x onerror=alert(1)>"
    job = SimulatedJob(Layout(dp=4), Fault("stall", 1))
    evidence = job.evidence()
    for dump in evidence.dumps:
        dump.stacks = [tuple(f._replace(function=markup) for f in stack) for stack in dump.stacks]
    tab = show(diagnose(evidence))
    assert markup in tab.inner_text(".summary") and tab.locator("img").count() == 0


def test_16384_ranks_fold_into_a_page_as_short_as_a_small_jobs(show, huge):
    tab = show(huge)
    assert huge.culprit_ranks == [9001]
    assert tab.locator("#ranks .card").count() == 2
    assert tab.locator(".card:has(.culprit) h3").inner_text() == "gpu1125"
    assert tab.locator("#waits b").first.inner_text() == "rank 9001"
    assert tab.evaluate("document.body.scrollHeight") < 3000


def test_16384_ranks_fit_in_a_slack_message(huge):
    incident = IncidentSummary(
        id=1,
        cluster="c",
        job_id="1",
        restart=0,
        job_name="n" * 999,
        user="researcher",
        ended_at=0,
        cause=huge.cause,
        summary=huge.summary,
        blamed_hosts=[],
        cluster_event=False,
    )
    scattered = {
        "candidate_ranks": [r for r in range(16384) if r % 3],
        "suspect_hosts": [f"gpu{host:04}" for host in range(0, 2048, 2)],
        "summary": "<&>" * 2000,
    }
    message = owner_message(
        incident, huge.model_copy(update=scattered), Links("http://r", "http://o")
    )
    assert within_limits(
        {"text": message.text, "blocks": message.blocks_for(True)}, text_limit=4000
    )


def test_a_stall_before_a_checkpoints_barrier_may_be_the_storage(show):
    evidence = SimulatedJob(Layout(dp=4), Fault("stall", 1)).evidence()
    assert diagnose(evidence).blame == "code"
    for dump in evidence.dumps:
        dump.stacks = [(Frame("save_checkpoint", "train.py", 9), *stack) for stack in dump.stacks]
    assert "not sure" in show(diagnose(evidence)).inner_text("h1")
