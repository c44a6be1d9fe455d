"""What each release stored still opens. tests/data/README.md says how it was made."""

import contextlib
import json
import shutil
import sqlite3

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine

from k8s_operator.agent.container_run import RunState
from k8s_operator.job_attempt import read_attempt
from slurm_plugin.scheduler import parse_note
from tests.service.conftest import MovableClock
from tests.support.command import REPOSITORY
from triage.diagnosis.live.ended_attempt import conclude
from triage.model.stats import Doubts
from triage.node import job_folder
from triage.node.agent import cursor
from triage.node.collect.collector import collect_ended
from triage.node.spool import Spool
from triage.readers.folder.reader import read_paths
from triage.service import retention
from triage.service.context import Context
from triage.service.history import search, stats
from triage.service.history.days import Days
from triage.service.incidents import analysis
from triage.service.live import stored_snapshots
from triage.service.quarantine import entries, reconcile
from triage.service.quarantine.views import entry_view
from triage.service.store.tables import AttemptRow
from triage.service.tokens import TokenRefused
from triage.service.web import host_history, queries
from triage.settings.schema import ServiceSettings, Settings

FIRST, *LATER = RELEASES = sorted(REPOSITORY.glob("tests/data/release-*"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def opened(release, tmp_path):
    service = ServiceSettings(data_dir=shutil.copytree(release / "service", tmp_path / "service"))
    return Context(Settings.model_construct(service=service))


@every_release
def test_its_database_opens_and_its_reports_give_the_same_verdicts(release, tmp_path):
    context = opened(release, tmp_path)
    for when in ("as stored", "analysed again"):
        with context.database.transaction() as session:
            found = [queries.incident(context, session, number).verdict for number in (1, 2)]
            [entry] = map(entry_view, entries.open_rows(session))
            for number in (1, 2):
                session.get(AttemptRow, number).due_at = 0
        assert [(v.cause, v.culprit_hosts) for v in found] == [
            ("rank_stalled", ["n3"]),
            ("hardware_fault", ["n4"]),
        ]
        findings = [[finding.cause for finding in verdict.findings] for verdict in found]
        has_none = (release, when) == (FIRST, "as stored")
        assert findings == ([[], []] if has_none else [[v.cause] for v in found])
        assert (entry.host, entry.state, entry.incident_id) == ("n4", "drained", 2)
        analysis.analyse_due(context)
        with context.database.transaction() as session:
            assert session.get(AttemptRow, 1).due_at is None


@every_release
def test_its_spools_are_accepted_and_a_job_that_it_began_ends(release, site):
    for host in site.cluster.nodes:
        shutil.copytree(release / host, site.cluster.root / host, copy_function=shutil.copyfile)
    node = site.cluster.nodes["n1"].node
    begun = json.loads((release / "n1/jobs/4/record.json").read_text())
    record = job_folder.end(node, job_folder.JobIdentity("n1", "4", 0, "researcher", 0, 0))
    assert record.started_at == begun["started_at"]
    collect_ended(node, Spool(node.state_dir))
    site.cluster.upload()
    site.scheduler.ended.append(parse_note((release / "3.job").read_bytes()))
    site.settle()
    [incident] = site.incidents()
    assert (incident.cause, incident.blamed_hosts) == ("collective_mismatch", ["n2"])
    assert len(incident.nodes_with_dumps) == 4 and not job_folder.ended_folders(node)


@every_release
def test_what_its_operator_and_agent_kept_is_read(release):
    attempt = read_attempt(json.loads((release / "jobattempt.json").read_text()))
    state = RunState.model_validate_json((release / "state.json").read_text())
    assert state.pod.run_id(state.run) in attempt.members


@every_release
def test_a_drain_that_it_had_decided_on_is_still_carried_out(release, tmp_path):
    service = ServiceSettings(data_dir=shutil.copytree(release / "service", tmp_path / "service"))
    with contextlib.closing(sqlite3.connect(service.data_dir / "triage.db")) as stored, stored:
        stored.execute("UPDATE quarantines SET state = 'draining', review = 'confirmed'")
        [(cluster,)] = stored.execute("SELECT cluster FROM quarantines")
    context = Context(Settings.model_construct(service=service))
    with context.database.transaction() as session:
        [action] = reconcile.pending_actions(context, session, cluster)
    assert (action.kind, action.host) == ("drain", "n4")


@pytest.mark.parametrize("release", LATER, ids=lambda path: path.name)
def test_its_stalls_burn_ins_tokens_links_and_downloads_still_work(release, tmp_path):
    context = opened(release, tmp_path)
    given = json.loads((release / "given-out.json").read_text())
    with context.database.reading() as session:
        stall = queries.stall(context, session, 1)
        [host] = host_history.of_hosts(context, session, ["n4"], None)
        snapshots = [stored.parse() for stored in stored_snapshots.of_world(session, 1)]
        verdict = queries.incident(context, session, 2).verdict
    assert (stall.state, stall.verdict.culprit_ranks, len(snapshots)) == ("hanging", [2], 4)
    assert (host.burn_ins[0].tests[0].summary, host.log[0].what) == ("GPU 3", "drain")
    assert [line.note for line in host.quarantines[0].notes] == ["ticket 12"]
    assert context.report_url(2).endswith(given["report_key"])
    assert context.stall_url(1).endswith(given["stall_key"])
    context.tokens.refresh()
    assert context.tokens.check(given["valid"]).caller.role == "admin"
    with pytest.raises(TokenRefused, match="revoked"):
        context.tokens.check(given["revoked"])
    downloaded = conclude(read_paths([release / "nccl-triage-evidence.jsonl.zst"]))
    assert (downloaded.cause, downloaded.suspect_hosts) == (verdict.cause, ["n4"])
    assert cursor.load(release / "n1").xids_seen == {79}


def copied_to_postgres(stored, url_file):
    """Make the first release's tables in PostgreSQL, and fill them from its SQLite file."""
    config = Config()
    config.set_main_option("script_location", str(REPOSITORY / "triage/service/store/migrations"))
    source = create_engine(f"sqlite:///{stored}")
    target = create_engine(url_file.read_text().strip().replace(":", "+psycopg:", 1))
    with source.connect() as old, target.begin() as new:
        config.attributes["connection"] = new
        command.upgrade(config, "0001")
        (tables := MetaData()).reflect(old, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            for row in old.execute(table.select()).mappings():
                new.execute(table.insert().values(row))
    source.dispose()
    target.dispose()
    return url_file


@pytest.mark.parametrize("on_postgres", [False, True], ids=["sqlite", "postgres"])
def test_the_first_releases_history_can_be_searched_and_summed(on_postgres, request, tmp_path):
    folder = shutil.copytree(FIRST / "service", tmp_path / "service")
    url_file = None
    if on_postgres:
        empty = request.getfixturevalue("postgres").new_database(tmp_path / "url")
        url_file = copied_to_postgres(folder / "triage.db", empty)
    service = ServiceSettings(data_dir=folder, database_url_file=url_file)
    clock = MovableClock()
    context = Context(Settings.model_construct(service=service), clock)
    with context.database.reading() as session:
        stored_at = session.get(AttemptRow, 1).ended_at
    clock.ahead_s += stored_at + 400 * 86400 - clock.now()
    retention.prune(context)  # The first start after the upgrade has a wrong clock.
    clock.ahead_s += stored_at + 7200 - clock.now()
    with context.database.reading() as session:
        figures = stats.compute(context, session, Days.asked_for(clock.now(), None, None))
        found = search.newest(session, search.Search(blamed_on="N3", host="n1"), 10)
    context.database.close()
    assert {side: each.incidents for side, each in figures.by_blame.items()} == {
        "code": 1,
        "machine": 1,
    }
    assert [(row.host, row.incidents, row.jobs) for row in figures.hosts.rows] == [
        ("n3", 1, 2),
        ("n4", 1, 2),
    ]
    assert figures.doubts == Doubts(gpus_guessed=2, hung_time_unknown=2, quarantine_gpus_unknown=1)
    assert figures.quarantine_host_hours == pytest.approx(2, abs=0.01)
    assert [incident.id for incident in found] == [1]
