"""What is stored by position, or under an older name, keeps its place and its name."""

import json

import pytest

from k8s_operator.agent.container_run import RunState
from k8s_operator.job_attempt import RunPlacement
from k8s_operator.pods import ContainerRun, Pod
from k8s_operator.workloads import JobMember
from tests.support.command import REPOSITORY
from triage.model.facts.dump import Call, Frame, Group
from triage.model.facts.entries import STATES
from triage.model.facts.host import Check, KernelEvent
from triage.model.facts.log import Work
from triage.node.host.kmsg import LogPosition
from triage.node.job_folder import JobIdentity
from triage.reports.slack.admins import alarm_message
from triage.service.credentials import Caller
from triage.service.notify.outbox import Posted

# A field may be renamed here, and one with a default may be added at the end. None may move.
FIELDS = {
    Frame: "function file line",
    Group: "name desc members timeout_ms enqueued finished p2p_finished from_counters uses_p2p "
    "joinable",
    Call: "group op p2p sends_to receives_from inputs outputs input_numel output_numel dtypes "
    "stack",
    KernelEvent: "code fatal text position kind source gpu pid",
    Check: "name status detail fix points_at timed_out",
    Work: "op seq numel_in numel_out",
    JobIdentity: "node job_id restart user uid gid gpus",
    LogPosition: "inode position",
    Caller: "role cluster name",
    Posted: "channel ts private",
    RunPlacement: "pod node order runs_ranks",
    ContainerRun: "container restart started_at ended_at failed out_of_memory",
    Pod: "uid namespace name node member runs deleting has_job_label notify owner behind_sshd "
    "refuses_watching gpus",
    JobMember: "kind name uid order runs_ranks is_launcher",
}


@pytest.mark.parametrize("stored", FIELDS, ids=lambda stored: stored.__name__)
def test_a_stored_tuple_keeps_the_order_of_its_fields(stored):
    assert " ".join(stored._fields) == FIELDS[stored]


def test_an_entrys_state_keeps_its_number():
    assert STATES == ("queued", "started", "failed", "done", "retired")


def test_an_agents_state_is_written_under_the_keys_that_it_was_read_from():
    stored = (REPOSITORY / "tests/data/release-0.1/state.json").read_text()
    state = RunState.model_validate_json(stored)
    written = state.model_dump_json(by_alias=True, exclude_unset=True)  # Without the newer fields.
    expected = json.loads(stored)
    expected["pod"][4].append(False)  # A tuple is written with its newer fields, at their defaults.
    expected["pod"] += [[], False, 0]
    assert json.loads(written) == expected


def test_a_waiting_message_keeps_its_keys():
    message = alarm_message("title", "default", [], 0, "advice", "http://127.0.0.1")
    assert list(message.model_dump(by_alias=True)) == ["text", "blocks", "private_blocks", "gist"]
