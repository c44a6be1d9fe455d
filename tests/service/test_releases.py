"""What each release stored still opens. tests/data/README.md says how it was made."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from k8s_operator.agent.container_run import RunState
from k8s_operator.job_attempt import read_attempt
from slurm_plugin.scheduler import parse_note
from tests.support.command import REPOSITORY
from triage.node import job_folder
from triage.node.collect.collector import collect_ended
from triage.node.spool import Spool
from triage.service.context import Context
from triage.service.incidents import analysis
from triage.service.quarantine import entries, reconcile
from triage.service.quarantine.views import entry_view
from triage.service.store.tables import AttemptRow
from triage.service.web import queries
from triage.settings.schema import ServiceSettings, Settings

pytestmark = pytest.mark.parametrize(
    "release", sorted(REPOSITORY.glob("tests/data/release-*")), ids=lambda path: path.name
)


def test_its_database_opens_and_its_reports_give_the_same_verdicts(release, tmp_path):
    service = ServiceSettings(data_dir=shutil.copytree(release / "service", tmp_path / "service"))
    context = Context(Settings.model_construct(service=service))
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
        assert findings == ([[], []] if when == "as stored" else [[v.cause] for v in found])
        assert (entry.host, entry.state, entry.incident_id) == ("n4", "drained", 2)
        analysis.analyse_due(context)
        with context.database.transaction() as session:
            assert session.get(AttemptRow, 1).due_at is None


def test_its_spools_are_accepted_and_a_job_that_it_began_ends(release, site):
    for host in site.cluster.nodes:
        shutil.copytree(release / host, site.cluster.root / host, copy_function=shutil.copyfile)
    node = site.cluster.nodes["n1"].node
    assert (
        job_folder.end(node, job_folder.JobIdentity("n1", "4", 0, "researcher", 0, 0)).started_at
        < 1.8e9
    )
    collect_ended(node, Spool(node.state_dir))
    site.cluster.upload()
    site.scheduler.ended.append(parse_note((release / "3.job").read_bytes()))
    site.settle()
    [incident] = site.incidents()
    assert (incident.cause, incident.blamed_hosts) == ("collective_mismatch", ["n2"])
    assert len(incident.nodes_with_dumps) == 4 and not job_folder.ended_folders(node)


def test_what_its_operator_and_agent_kept_is_read(release):
    attempt = read_attempt(json.loads((release / "jobattempt.json").read_text()))
    state = RunState.model_validate_json((release / "state.json").read_text())
    assert state.pod.run_id(state.run) in attempt.members


def test_a_drain_that_it_had_decided_on_is_still_carried_out(release, tmp_path):
    service = ServiceSettings(data_dir=shutil.copytree(release / "service", tmp_path / "service"))
    with contextlib.closing(sqlite3.connect(service.data_dir / "triage.db")) as stored, stored:
        stored.execute("UPDATE quarantines SET state = 'draining', review = 'confirmed'")
        [(cluster,)] = stored.execute("SELECT cluster FROM quarantines")
    context = Context(Settings.model_construct(service=service))
    with context.database.transaction() as session:
        [action] = reconcile.pending_actions(context, session, cluster)
    assert (action.kind, action.host) == ("drain", "n4")
