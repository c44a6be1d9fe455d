"""The admins' pages about hosts: what needs them now, one host, coverage, and the audit log."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy import Select, func, select

from triage.model.admin_api import JobActionView
from triage.model.node_health import STATUSES
from triage.service import coverage
from triage.service.clock import DAY_S
from triage.service.healing import views as job_actions
from triage.service.history import rankings, search
from triage.service.history.days import Days
from triage.service.live import views
from triage.service.quarantine import policy_inputs
from triage.service.quarantine.states import HOLDING
from triage.service.quarantine.views import burn_in_view, with_notes
from triage.service.store.tables import ActionRow, AlarmRow, AuditRow, QuarantineRow
from triage.service.web import queries
from triage.service.web.host_history import HostLists
from triage.service.web.pages.admin_page import AdminPage
from triage.service.web.pages.overview import address

_FEW = 5
_CARDS = 10
_ROWS = 25
_MANY_ROWS = 100
_AUDIT_LOG = select(AuditRow).order_by(AuditRow.id.desc())

router = APIRouter(include_in_schema=False)


@router.get("/")
def home() -> RedirectResponse:
    return RedirectResponse("/admin")


@router.get("/admin")
def needs_attention(page: AdminPage) -> HTMLResponse:
    """Show the alarms first, then what waits for a decision, and then the rest."""
    context = page.context
    now = context.clock.now()
    blind_spots = [node.name for node in coverage.of_all_nodes(context) if node.is_blind_spot]
    alarms = select(AlarmRow).where(AlarmRow.raised_at > now - DAY_S).order_by(AlarmRow.id.desc())
    proposed = _entries_in("proposed")
    quarantined = _entries_in(*HOLDING, "releasing")
    unjudged = _entries_in(*HOLDING).where(QuarantineRow.review.is_(None))
    month = Days.asked_for(now, None, None)
    with context.database.reading() as session:
        entries = partial(with_notes, session)
        return page.render(
            "hosts.html",
            alarms=page.page_of(session, "alarms", _FEW, alarms),
            failures=page.page_of(session, "failures", _FEW, queries.failing_messages(context)),
            blind_spots=blind_spots,
            stalls=page.page_of_list("hanging", _FEW, views.hanging_now(context, session)),
            proposed=page.page_of(session, "proposed", _CARDS, proposed, entries),
            quarantined=page.page_of(session, "quarantined", _CARDS, quarantined, entries),
            unjudged=queries.count(session, unjudged),
            policy_status=queries.policy_status(context, session),
            last_change=session.scalar(select(func.max(AuditRow.id))) or 0,
            month=month,
            to=partial(address, days=month),
            most_blamed=rankings.hosts(session, rankings.Part(month, limit=_FEW)),
            job_actions=page.page_of(
                session, "acted", _FEW, job_actions.NEWEST_FIRST, _job_actions
            ),
            audit_log=page.page_of(session, "changes", _CARDS, _AUDIT_LOG),
        )


@router.get("/admin/hosts/{cluster}/{host}")
def one_host(cluster: str, host: str, page: AdminPage) -> HTMLResponse:
    with page.context.database.reading() as session:
        lists = HostLists(cluster, host)
        if not lists.is_known(session):
            return page.render("layout.html", 404, problem=f"There is no host {host}.")
        strikes = policy_inputs.strike_history(page.context, session, cluster)
        incidents = partial(search.summaries, session)
        events = partial(lists.events, session, strikes=strikes)
        return page.render(
            "host.html",
            cluster=cluster,
            host=host,
            jobs=strikes.jobs.get(host, 0),
            days=page.context.settings.policy.strike_days,
            entries=page.page_of(
                session, "entries", _FEW, lists.entries, partial(with_notes, session)
            ),
            burn_ins=page.page_of(
                session, "burn_ins", _FEW, lists.burn_ins, lambda rows: [*map(burn_in_view, rows)]
            ),
            events=page.page_of(session, "evidence", _ROWS, lists.event_ids, events),
            blamed=page.page_of(session, "blamed", _ROWS, lists.blamed_ids, incidents),
            ran=page.page_of(session, "ran", _ROWS, lists.ran_ids, incidents),
            audit_log=page.page_of(session, "changes", _ROWS, lists.log),
        )


@router.get("/admin/nodes")
def nodes(page: AdminPage) -> HTMLResponse:
    """List the nodes' coverage, with the worst first."""
    every = coverage.of_all_nodes(page.context)
    every.sort(key=lambda node: STATUSES.index(node.status))
    counts = Counter(node.status for node in every)
    listed = page.page_of_list("coverage", _MANY_ROWS, every)
    return page.render("nodes.html", counts=counts, nodes=listed)


@router.get("/admin/log")
def log(page: AdminPage) -> HTMLResponse:
    with page.context.database.reading() as session:
        return page.render(
            "log.html",
            audit_log=page.page_of(session, "changes", _MANY_ROWS, _AUDIT_LOG),
            job_actions=page.page_of(
                session, "acted", _ROWS, job_actions.NEWEST_FIRST, _job_actions
            ),
        )


def _entries_in(*states: str) -> Select[QuarantineRow]:
    """Return the query for these entries. Those that no admin has judged come first."""
    rows = select(QuarantineRow).where(QuarantineRow.state.in_(states))
    is_settled = QuarantineRow.review.is_not(None) | (QuarantineRow.state == "releasing")
    return rows.order_by(is_settled, QuarantineRow.id)


def _job_actions(rows: Sequence[ActionRow]) -> list[JobActionView]:
    return [job_actions.view(row) for row in rows]
