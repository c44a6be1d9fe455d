"""The report page in real Chromium, and every report at 16,384 simulated ranks."""

import sqlite3
from contextlib import closing

import pytest

from tests.simulator import Fault, Layout, SimulatedJob
from tests.simulator.program import Call
from tests.support.analysis import analyze
from tests.support.command import REPOSITORY, SAMPLES
from tests.support.slack_standin import within_limits
from triage.diagnosis.diagnose import diagnose
from triage.model.admin_api import Incident, IncidentSummary
from triage.model.facts.dump import Frame
from triage.model.verdict import Verdict
from triage.reports.html import fragment, incident_page, page
from triage.reports.slack.owners import Links, owner_message
from triage.reports.terminal import as_text, render


@pytest.fixture
def show(browser, tmp_path):
    def open_page(verdict, width=1100):
        html = verdict if isinstance(verdict, str) else page(verdict)
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        tab, loaded = browser.new_page(viewport={"width": width, "height": 800}), []
        tab.on("request", lambda request: loaded.append(request.url))
        tab.goto((tmp_path / "report.html").as_uri())
        assert len(loaded) == 1
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        return tab

    return open_page


def marked_cells(tab):
    """Return the heading of each marked cell's column, with the words that mark the cell."""
    found = tab.eval_on_selector_all(
        "td.odd",
        """cells => cells.map(cell => [
            cell.closest("table").rows[0].cells[cell.cellIndex].innerText,
            cell.querySelector(".note").innerText,
        ])""",
    )
    return [tuple(pair) for pair in found]


def waits(tab):
    return tab.locator("#waits .wait:visible").all_inner_texts()


def incident_of(verdict, cluster_event=False):
    return Incident(
        id=1,
        cluster="c",
        job_id="1",
        restart=0,
        job_name="<b>train</b>",
        user="researcher",
        ended_at=0,
        cause=verdict.cause,
        summary=verdict.summary,
        blamed_hosts=[],
        cluster_event=cluster_event,
        verdict=verdict,
        report_url="http://127.0.0.1/report/1/key",
        nodes_with_dumps=[],
        message_status="sent",
    )


class Ring(Layout):
    """Each rank receives from the next one before it sends, so none ever sends."""

    def step(self, place, step):
        world = self.groups["default_pg"][place]
        yield Call(world, "recv", "pass_along", receives=((place + 1) % self.world,))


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
    assert marked_cells(tab) == [("rank 1", "≠ call differs")]
    assert tab.eval_on_selector(".wide", "box => box.scrollWidth <= box.clientWidth")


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


def test_only_the_calls_that_the_verdict_is_about_are_marked(show):
    """The simulated jobs' broadcasts and gathers differ between ranks too, but legally."""
    differs = "≠ arguments differ"
    one_of_many = SimulatedJob(Layout(tp=2, dp=4), Fault("size", 5, "loss")).verdict()
    tab = show(one_of_many)
    assert marked_cells(tab) == [("rank 5", differs)]
    assert tab.inner_text("#waits .note") == "≠ rank 5 did not make the same call"
    tie = SimulatedJob(Layout(dp=2), Fault("dtype", 1)).verdict()
    assert marked_cells(show(tie)) == [("rank 0", differs), ("rank 1", differs)]
    no_dump = SimulatedJob(Layout(), Fault("size", 1)).verdict(lost=[1], log=True)
    assert marked_cells(show(no_dump)) == [("rank 1", differs)]
    assert marked_cells(show(SimulatedJob(Layout(), Fault("stall", 1)).verdict())) == []


def test_a_real_deadlock_shows_its_cycle_and_the_call_that_was_out_of_order(show):
    tab = show(analyze(REPOSITORY / "tests/data/nccl/order.tar.xz"), 380)
    assert waits(tab) == ["ranks 0-2 wait for rank 3", "rank 3 waits for rank 2"]
    assert tab.locator("#waits .note").all_inner_texts() == ["↻ part of the cycle"] * 2
    assert marked_cells(tab) == [("rank 2", "≠ out of order")]


def test_a_ring_shows_who_waits_for_whom_at_any_size(show):
    small, large = (SimulatedJob(Ring(dp=size), steps=1).verdict() for size in (4, 64))
    assert waits(show(small)) == [f"rank {r} waits for rank {(r + 1) % 4}" for r in range(4)]
    assert waits(show(large, 380)) == [
        "each rank r of ranks 0-62 waits for rank r + 1",
        "rank 63 waits for rank 0",
    ]


def test_the_waits_that_do_not_fit_open_on_a_click(show):
    job = SimulatedJob(Layout(tp=8, dp=3), Fault("stall", 0, "mlp", step=1), steps=2)
    tab = show(job.verdict(), 380)
    tab.get_by_text("1 more in this call").click()
    assert waits(tab) == [
        "ranks 1-7 wait for rank 0",
        "ranks 8, 16 wait for rank 0",
        *(f"ranks {rank + 8}, {rank + 16} wait for rank {rank}" for rank in range(1, 8)),
    ]


def test_a_verdict_that_release_0_1_stored_is_still_shown(show):
    stored = REPOSITORY / "tests/data/release-0.1/service/triage.db"
    with closing(sqlite3.connect(f"{stored.as_uri()}?immutable=1", uri=True)) as database:
        [(text,)] = database.execute("SELECT verdict FROM attempts WHERE id = 1")
    tab = show(Verdict.model_validate_json(text), 380)
    assert (waits(tab), marked_cells(tab)) == (["ranks 0-1, 3 wait for rank 2"], [])


def test_a_cluster_event_has_its_own_advice_and_blames_no_rank_or_host(show):
    verdict = analyze(SAMPLES / "stuck-loader").model_copy(update={"suspect_hosts": ["n3"]})
    incident = incident_of(verdict, cluster_event=True)
    links = Links("http://r", "http://o")
    resubmit = "Resubmit from your last checkpoint once the cluster is well again."
    tab = show(incident_page(incident))
    assert tab.locator(".advice b").all_inner_texts() == ["Do", "Avoid"]
    terminal = as_text(render(verdict, cluster_event=True))
    for text in (tab.inner_text("body"), terminal, owner_message(incident, verdict, links).text):
        text = " ".join(text.split())
        assert "Stalled rank: probably not your code" in text and resubmit in text
        assert not any(advice.text in text for advice in verdict.advice)
        assert "culprit" not in text.lower() and "Suspect" not in text
    assert resubmit not in owner_message(incident, verdict, links, is_requeued=True).text


def test_a_report_inside_another_page_and_that_page_keep_their_own_styles(show):
    incident = incident_of(analyze(SAMPLES / "extra-gather"))
    style = (REPOSITORY / "triage/service/web/pages/templates/review.css").read_text()
    host = (
        f"<!doctype html><meta charset=utf-8><style>{style}</style><header><h3>Hosts</h3></header>"
    )

    def looks(html, selector):
        return show(html, 380).eval_on_selector_all(
            selector,
            """all => all.map(getComputedStyle).map(style => [style.font, style.color,
                style.whiteSpace, style.minWidth, style.padding, style.margin, style.border])""",
        )

    joined = host + str(fragment(incident))
    assert looks(joined, ".report *") == looks(incident_page(incident), ".report *")
    assert looks(joined, "body > header, body > header *") == looks(host, "header, header *")
    assert "&lt;b&gt;train" in fragment(incident)
