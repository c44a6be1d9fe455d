"""The terminal and the page say whether the job still hangs, has resumed or has ended."""

import pytest

from tests.diagnosis.live.snapshots import recorded
from triage.reports import html, terminal


@pytest.mark.parametrize(
    ("state", "title", "note"),
    [
        ("hanging", "Seems stuck. Stalled rank: probably your code", "The job was still running"),
        ("resumed", "Resumed after a pause", "The job went on after this"),
        ("ended", "Stalled rank: probably your code", ""),
    ],
)
def test_the_title_gives_the_jobs_state(state, title, note):
    verdict = recorded("one_group_moves").judge().verdict.model_copy(update={"state": state})
    text, page = terminal.as_text(terminal.render(verdict)), html.page(verdict)
    assert text.startswith(f"{title}  (")
    assert f"<h1>{title}</h1>" in page
    assert f"<dt>Job</dt><dd>{state}</dd>" in page
    for shown in (text, page):
        assert note in shown if note else "The job w" not in shown
        assert "still begins operations" in shown
