"""Real torch jobs that hang in pods, seen by the agents while they still run."""

import pytest

from tests.k8s.site import item, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.k8s

USER = {}
ROOT = {"runAsUser": 0, "runAsNonRoot": False}
ROOT_WITH_CAPABILITIES = ROOT | {"capabilities": {}}
CAP_SYS_PTRACE = 1 << 19


def start(site, namespace, script, places, env):
    """Start a job with one rank in each pod. `places` gives each pod's node and its user."""
    labels = {"nccl-triage/job": "train"}
    peers = {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": True}
    objects = [item("v1", "Service", "train", peers, namespace)]
    world = {"WORLD_SIZE": str(len(places)), "MASTER_ADDR": "train-0.train"}
    for rank, (node, user) in enumerate(places):
        spec = site.trainer_spec(script)
        spec["containers"][0]["securityContext"] |= user
        variables = env | world | {"RANK": str(rank)}
        objects.append(pod(namespace, f"train-{rank}", spec, node, variables, labels=labels))
    site.create(*objects)
    return site.running(namespace, len(places))


def pulse_folder(site, pod):
    volumes = f"lib/kubelet/pods/{pod['metadata']['uid']}/volumes/kubernetes.io~empty-dir"
    return site.root / pod["spec"]["nodeName"] / volumes / "nccl-triage-pulse"


def watchers(site):
    """Return the uid and the capabilities of each watcher that an agent has started."""
    listing = site.run("ps", "-e", "-ww", "--no-headers", "--format=pid,ppid,args").splitlines()
    parents = dict(line.split()[:2] for line in listing if line.endswith("watcher_main"))
    found = []
    for pid in (pid for pid, parent in parents.items() if parent not in parents):
        lines = site.run("cat", f"/proc/{pid}/status", check=False).splitlines()
        if not lines:  # It has ended since it was listed.
            continue
        status = {name: values for name, *values in map(str.split, lines)}
        found.append((int(status["Uid:"][0]), int(status["CapPrm:"][0], 16)))
    return sorted(found)


@pytest.fixture
def site(site):
    yield site
    for namespace in ("live", "stacks"):
        site.kubectl("delete", "pods", "--all", "--namespace", namespace, "--wait=false")


def test_a_hang_is_announced_while_it_lasts_and_the_message_is_edited_when_it_is_deleted(site):
    places = [("n3", USER), ("n2", ROOT), ("n2", ROOT_WITH_CAPABILITIES)]
    script = "train --fault=stall --culprit=2 --timeout=900"
    pods = start(site, site.namespace("live"), script, places, {"NCCL_TRIAGE_CAPTURE": "0"})

    [announced] = eventually(lambda: site.messages("live/train"), 240)
    assert "seems stuck" in announced
    eventually(lambda: "Rank 2 in pod train-2 on n2" in site.messages("live/train")[0])
    assert "load_batch (train.py:" in site.messages("live/train")[0]
    assert site.phases("live") == ["Running"] * 3
    assert watchers(site) == [(0, 0), (0, CAP_SYS_PTRACE), (1000, 0)]

    # The watcher that could read any process is given a pulse that names its neighbour's rank.
    [neighbours] = pulse_folder(site, pods["train-1"]).glob("*.pulse")
    forged = pulse_folder(site, pods["train-2"]) / "forged.pulse"
    forged.write_text(neighbours.read_text())
    eventually(lambda: not forged.exists())

    site.kubectl("delete", "pods", "--all", "--namespace=live")
    eventually(lambda: "seems stuck" not in site.messages("live/train")[0])
    [edited] = site.messages("live/train")
    [report] = eventually(lambda: site.reports("live"))
    assert (report["cause"], report["culpritPods"]) == ("rank_stalled", ["train-2"])
    assert report["summary"] in edited and site.cordoned() == []
    eventually(lambda: not forged.parent.exists() and not watchers(site))


def test_with_neither_pulse_nor_capture_the_agent_takes_the_stuck_line_at_the_timeout(site):
    script = "train --fault=stall --culprit=1 --timeout=4; await stacks; exit 1"
    env = {"PYTHONUSERBASE": "/tmp"}  # It keeps our modules out, as a virtual environment does.
    start(site, site.namespace("stacks"), script, [("n2", USER), ("n3", USER)], env)
    eventually(lambda: list(site.root.glob("n3/lib/nccl-triage/node/runs/*/new/rank_1.*")), 240)
    eventually(lambda: "Timed out" in site.kubectl("logs", "--namespace=stacks", "train-0"))
    site.let_go("stacks")

    [report] = eventually(lambda: site.reports("stacks"))
    assert (report["cause"], report["culpritPods"]) == ("rank_stalled", ["train-1"])
    assert "load_batch (train.py:" in report["summary"]
