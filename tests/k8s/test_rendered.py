"""The chart as Argo CD applies it: rendered with no cluster, and with the site's own Secrets."""

import json

import pytest

from tests.k8s import certificates
from tests.k8s.helm import render
from tests.k8s.site import OURS, VALUES
from tests.slurm.jobs import TIMEOUT_LINE
from tests.support.waiting import eventually

pytestmark = pytest.mark.k8s

# Run in an agent's pod, which trusts the CA as the agent does.
SHOW_CERTIFICATE = (
    "import ssl, sys\n"
    "print(ssl.get_server_certificate(sys.argv[1:], ca_certs='/run/service-tls/ca.crt'))"
)


def our_pods(site):
    pods = site.get(OURS, "pods")
    return {pod["metadata"]["uid"]: pod for pod in pods}


def renew(site):
    """Put a new certificate in the Secret, as cert-manager would, and return it."""
    folder = site.root / "certificates"
    certificate = certificates.issue(folder)
    keys = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own-tls"}}
    site.kubectl(OURS, "apply", "--filename=-", input=json.dumps(secret | {"stringData": keys}))
    return certificate.strip()


def manifests(site, *options):
    ca = (site.root / "certificates/ca.crt").read_text()
    values = VALUES | {
        "signingSecret": "own-signing",
        "certificate": {"secret": "own-tls", "caBundle": ca},
        "service": VALUES["service"] | {"tls": True},
        "operator": {"replicas": 1},
    }
    return list(render(values, *options).values())


def send(site, verb, objects, *options):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return site.kubectl(OURS, *verb.split(), "--filename=-", *options, input=listed)


@pytest.fixture(scope="module", autouse=True)
def _applied(cluster):
    if cluster.is_installed():
        cluster.run("helm", "uninstall", "nccl-triage", OURS)
    eventually(lambda: not our_pods(cluster))
    renew(cluster)
    cluster.kubectl(OURS, "create", "secret", "generic", "own-signing", "--from-literal=secret=s3")
    send(cluster, "apply --server-side --force-conflicts", manifests(cluster, "--include-crds"))
    for workload in ("deploy/nccl-triage", "deploy/nccl-triage-operator", "ds/nccl-triage-agent"):
        cluster.kubectl(OURS, "rollout", "status", workload, "--timeout=200s")
    yield
    kept = "PersistentVolumeClaim"
    send(cluster, "delete", [each for each in manifests(cluster) if each["kind"] != kept])


def test_the_loop_works_over_tls_through_a_second_sync_and_a_renewal(cluster_for_one_test):
    site = cluster_for_one_test
    pods = our_pods(site)
    assert send(site, "diff --server-side", manifests(site)) == ""

    renewed = renew(site)
    # A change to a pod makes its kubelet refresh the Secret now, and not within the next minute.
    site.kubectl(OURS, "annotate", "pods", "--all", "example.org/nudge=1")
    for host, port in zip(certificates.HOSTS, (443, 8470), strict=True):
        show = ["exec", "ds/nccl-triage-agent", "--", "python3", "-c", SHOW_CERTIFICATE, host, port]
        eventually(lambda show=show: site.kubectl(OURS, *show) == renewed, 180)

    site.job(site.namespace("synced"), f"await synced; {TIMEOUT_LINE}; exit 1", pods=1, node="n2")
    [pod] = site.running("synced", 1).values()
    assert "TORCH_FR_DUMP_TEMP_FILE" in str(pod["spec"])
    site.let_go("synced")
    [report] = eventually(lambda: site.reports("synced"))
    assert site.incident(report)["verdict"]["cause"] == report["cause"] == "undetermined"
    assert len(eventually(lambda: site.messages("synced/train"))) == 1

    after = our_pods(site)
    assert after.keys() == pods.keys()
    statuses = [status for pod in after.values() for status in pod["status"]["containerStatuses"]]
    assert {status["restartCount"] for status in statuses} == {0}
