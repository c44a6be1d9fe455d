"""A real torch job that is suspended and resumed with no person, and its node's burn-in."""

import pytest

from tests.k8s.site import OURS
from tests.slurm.jobs import XID_79
from tests.support.waiting import eventually

pytestmark = pytest.mark.k8s


def nodes_of(pods):
    """By each pod's index, which is its rank."""
    return [pod["spec"]["nodeName"] for _, pod in sorted(pods.items())]


def test_a_hung_job_finishes_off_its_faulty_node_which_a_burn_in_then_proves(site):
    shared = site.checkpointed_job(site.namespace("healed"), allows="requeue")
    site.checkpointed_job(site.namespace("left"), allows=None)
    site.checkpointed_job(site.namespace("ended"), allows="cancel")
    first, untouched = site.running("healed", 2), site.running("left", 2)
    faulty = nodes_of(first)[1]
    eventually(lambda: (shared / "hung").exists(), 240)
    site.log_in_kernel(faulty, XID_79)

    eventually(lambda: site.phases("healed") == ["Succeeded"] * 2, 240)
    eventually(lambda: site.reports("ended") and not site.pods("ended"))
    second = site.pods("healed")
    printed = site.kubectl("logs", "--namespace=healed", min(second)).splitlines()
    assert printed[-2:] == ["starting at step 5", "finished after step 9"]
    assert site.cordoned() == [faulty] and faulty not in nodes_of(second)
    assert "failed" not in site.get("job", "train", "--namespace=healed")["status"]
    actions = {(a["job_id"], a["kind"], a["state"]) for a in site.triage("incidents", "actions")}
    assert actions == {("healed/train", "requeue", "done"), ("ended/train", "cancel", "done")}
    conditions = site.get("job", "train", "--namespace=ended")["status"]["conditions"]
    assert (conditions[-1]["type"], conditions[-1]["reason"]) == ("Failed", "DeadlineExceeded")
    assert [report["cause"] for report in site.reports("healed")] == ["hardware_fault"]
    assert site.messages("Job healed/train was requeued")
    assert site.messages("Job left/train seems stuck")
    assert site.pods("left").keys() == untouched.keys() and site.phases("left") == ["Running"] * 2

    site.kubectl("delete", "job", "train", "--namespace=left")
    [entry] = site.triage("quarantine", "test", faulty, "--wait")
    assert entry["burn_in"]["summary"] == "doctor, site"
    [history] = site.triage("quarantine", "show", faulty)
    assert history["burn_ins"][0]["tests"][1]["output"].startswith("nccl-triage-burn-in-")
    eventually(lambda: not site.cordoned())
    eventually(lambda: not site.get(OURS, "pods", "--selector=nccl-triage/burn-in"))
    eventually(lambda: site.triage("stats")["restart_gpu_hours"] > 0)
