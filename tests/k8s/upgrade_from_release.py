"""Upgrade a cluster from the chart and the image of release 0.1, while jobs run.

It needs the repository's history, a second image and a cluster of its own, so `make test` leaves it
out. As root, after `make test-k8s`: .venv/bin/pytest tests/k8s/upgrade_from_release.py
"""

import json
import subprocess

from tests.k8s import images
from tests.k8s.cluster import NODES
from tests.k8s.site import CHART, OURS, item, pod, pod_spec
from tests.k8s.test_kinds import LEAVE_DUMPS, culprit
from tests.slurm.jobs import TIMEOUT_LINE
from tests.support.command import REPOSITORY
from tests.support.last_release import RELEASE
from tests.support.waiting import eventually

RELEASED_IMAGE = "localhost/nccl-triage:released"


def install_release(site):
    source = site.root / "release"
    source.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=REPOSITORY)
    subprocess.run(["tar", "--extract"], input=archive, cwd=source, check=True)
    (site.root / "released-images").mkdir()
    images.build(site.root / "released-images", source, RELEASED_IMAGE)
    for node in NODES:
        kubelet = site.run("pgrep", "--full", f"^kubelet .* {node}.conf")
        ctr = ["nsenter", f"--target={kubelet}", "--all", "ctr", "--namespace=k8s.io"]
        site.run(*ctr, "images", "import", site.root / "released-images/1.tar")
    chart = source / CHART.relative_to(REPOSITORY)
    site.install(f"--set=image.name={RELEASED_IMAGE}", chart=chart)


def secrets(site):
    return [
        secret["data"] for secret in site.get(OURS, "secrets", "nccl-triage", "nccl-triage-tls")
    ]


def containers(site, namespace):
    statuses = [pod["status"]["containerStatuses"][0] for pod in site.pods(namespace).values()]
    return [(status["containerID"], status["state"]) for status in statuses]


def test_an_upgrade_with_jobs_running_loses_nothing_and_harms_no_job(cluster_for_one_test):
    site = cluster_for_one_test
    install_release(site)
    site.job(site.namespace("before"), f"{TIMEOUT_LINE}; sleep 2; exit 1", pods=1)
    [earlier] = eventually(lambda: site.reports("before"))
    stored = site.incident(earlier)["verdict"]
    del stored["details"]  # Its layout is not public, and has changed.
    eventually(lambda: site.messages("before/train"))

    busy = ("healthy", "hangs", "ray")
    for namespace in busy:
        site.namespace(namespace)
    site.job("healthy", "await upgraded; train")
    site.job("hangs", "await upgraded; train --fault=stall --culprit=1")
    # These have dumped before the upgrade, and the new release knows their job by another id.
    labels = {"ray.io/cluster": "tune", "ray.io/node-type": "worker"}
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "tune", "uid": "1"}
    metadata = {"labels": labels, "ownerReferences": [owner | {"controller": True}]}
    for name, node, ranks in [("a", "n1", "0 1"), ("b", "n2", "2 3")]:
        spec = site.trainer_spec(f"{LEAVE_DUMPS} await upgraded; exit 1")
        site.create(pod("ray", name, spec, node, {"RANKS": ranks}, **metadata))
    site.running("healthy")
    site.running("ray", 2)
    [stuck] = [name for name in site.running("hangs") if name.startswith("train-1-")]
    site.triage("quarantine", "add", "n3", "--reason=bad GPU")
    before = secrets(site), [containers(site, namespace) for namespace in busy]
    quarantines = site.triage("quarantine", "list")

    upgrade = ["helm", "upgrade", "nccl-triage", CHART, OURS, "--reuse-values", "--wait"]
    site.run(*upgrade, f"--set=image.name={images.IMAGE}")
    eventually(lambda: RELEASED_IMAGE not in str([p["spec"] for p in site.get(OURS, "pods")]), 180)

    assert (secrets(site), [containers(site, namespace) for namespace in busy]) == before
    assert site.cordoned() == ["n3"]
    [was], [now] = quarantines, site.triage("quarantine", "list")
    assert {key: now[key] for key in was} == was
    verdict = site.incident(earlier)["verdict"]
    assert {key: verdict[key] for key in stored} == stored

    site.let_go("upgraded")
    [report] = eventually(lambda: site.reports("hangs"), 240)
    assert (report["cause"], report["culpritPods"]) == ("rank_stalled", [stuck])
    assert site.incident(report)["verdict"]["gaps"] == []
    [report] = eventually(lambda: site.reports("ray"))
    assert (report["restart"], culprit(report)) == (0, ["tune", "rank_stalled", "2", ["b"], ["n2"]])
    eventually(lambda: site.phases("healthy") == ["Succeeded"] * 3)
    assert site.reports("healthy") == []
    for job in ("before/train", "hangs/train", "ray/tune"):
        assert len(eventually(lambda job=job: site.messages(job))) == 1
    site.triage("quarantine", "release", "n3")
    eventually(lambda: site.cordoned() == [])


def test_the_signing_key_can_then_be_adopted_and_the_charts_own_certificate_renewed(site):
    def is_patched():
        probe = item("v1", "Pod", "probe", pod_spec("true"), labels={"nccl-triage/job": "probe"})
        create = ["create", "--namespace=renewed", "--dry-run=server", "--output=json", "-f-"]
        return "TORCH_FR_BUFFER_SIZE" in site.kubectl(*create, input=json.dumps(probe))

    site.namespace("renewed")
    signing_key, certificate = secrets(site)
    site.kubectl(OURS, "delete", "secret", "nccl-triage-tls")
    site.install("--set=signingSecret=nccl-triage")
    assert secrets(site)[0] == signing_key and secrets(site)[1] != certificate
    eventually(is_patched, 180)
