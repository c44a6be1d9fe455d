"""The test cluster, ready for the chart to be installed as docs/kubernetes.md says to."""

import contextlib
import importlib.util
import json
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.k8s.cluster import LAN, NODES, Cluster, why_not_here
from tests.k8s.images import IMAGE
from tests.support import slack_standin
from tests.support.command import REPOSITORY, SAMPLES
from tests.support.waiting import eventually

OURS = "--namespace=nccl-triage"
CHART = REPOSITORY / "deploy/helm/nccl-triage"
VALUES = {
    "image": {"name": IMAGE, "pullPolicy": "Never"},
    "slackSecret": "slack",
    "settings": {
        "capture_stacks": True,
        "controller": {"node_poll_s": 1},
        "kubernetes": {"taint": True},
        "policy": {"same_fault_hosts": 9, "cluster_event_users": 99},
        "slack": {
            "api_url": f"http://{LAN}:8471/api",
            "email_pattern": "{user}@example.org",
            "admin_channel": "C-ADMINS",
        },
    },
    "service": {"nodeSelector": {"kubernetes.io/hostname": "n1"}},
    "agent": {"kernelLog": "/var/log/kernel.log"},
}
# These are apart from VALUES, which the released chart must accept too.
WATCHING = ("--set=settings.watch_jobs=true", "--set=settings.watch_wait_s=4")
HEALING = (
    *("--set=settings.healing.enabled=true", "--set=burnIn.enabled=true"),
    "--set=settings.burn_in.release_on_pass=true",
    "--set=settings.burn_in.commands.site={cat,/etc/hostname}",
)
# Most tests are about how a job ends, and would be told of its hang before that.
NOT_WATCHED = {"nccl-triage/watch-job": "false"}
_PYTHON = f"/python/bin/python{sysconfig.get_python_version()}"
PRELUDE = f"""
await() {{ until [ -e /signals/$1 ]; do sleep .1; done; }}
python() {{ LD_LIBRARY_PATH=/python/lib PYTHONPATH=/packages {_PYTHON} "$@"; }}
train() {{ python /jobs/train.py --timeout=8 "$@"; }}
export GLOO_SOCKET_IFNAME=eth0 MASTER_PORT=29500
"""


@contextlib.contextmanager
def running_site():
    if reason := why_not_here():
        pytest.skip(reason)
    site = Site(Path(tempfile.mkdtemp(prefix="k8s-", dir="/tmp")))
    umask = os.umask(0o022)
    try:
        site.start()
        yield site
    finally:
        os.umask(umask)
        site.stop()


class Site(Cluster):
    def start(self):
        super().start()
        (self.root / "messages.json").write_text("[]")
        self.start_helper(
            sys.executable, slack_standin.__file__, 8471, self.root / "messages.json", LAN
        )
        (self.root / "n1/lib/data").mkdir()
        (self.root / "n1/lib/data").chmod(0o777)
        volume = {
            "capacity": {"storage": "20Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": "/var/lib/data"},
        }
        self.create(item("v1", "PersistentVolume", "data", volume))
        self.kubectl("create", "namespace", "nccl-triage")
        token = f"--from-literal=token={slack_standin.TOKEN}"
        self.kubectl(OURS, "create", "secret", "generic", "slack", token)
        (self.root / "values.json").write_text(json.dumps(VALUES))
        (self.root / "signals").mkdir()

    def is_installed(self):
        return self.run("helm", "list", OURS, "--short") == "nccl-triage"

    def install(self, *options, chart=CHART):
        values = self.root / "values.json"
        command = ["helm", "upgrade", "--install", "nccl-triage", chart, OURS, f"--values={values}"]
        self.run(*command, "--wait", "--timeout=200s", *options)

    def namespace(self, name, security=None, owner="researcher"):
        labels = {"nccl-triage/watch": "true"}
        labels |= {"pod-security.kubernetes.io/enforce": security} if security else {}
        metadata = {"name": name, "labels": labels, "annotations": {"nccl-triage/owner": owner}}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        eventually(lambda: self.get("serviceaccounts", f"--namespace={name}"))
        return name

    def triage(self, *arguments):
        inside = [OURS, "exec", "deploy/nccl-triage", "--container=service", "--"]
        return json.loads(self.kubectl(*inside, "nccl-triage", *arguments, "--json"))

    def reports(self, namespace):
        found = [report["spec"] for report in self.get("triagereports", "-n", namespace)]
        return sorted(found, key=lambda report: report["restart"])

    def incident(self, report):
        return self.triage("incidents", "show", report["incident"])

    def messages(self, text, channel="D-U1"):
        every = json.loads((self.root / "messages.json").read_text())
        return [m["text"] for m in every if m["channel"] == channel and text in m["text"]]

    def pods(self, namespace):
        return {pod["metadata"]["name"]: pod for pod in self.get("pods", "-n", namespace)}

    def phases(self, namespace):
        return sorted(pod["status"]["phase"] for pod in self.pods(namespace).values())

    def cordoned(self):
        return [n["metadata"]["name"] for n in self.get("nodes") if n["spec"].get("unschedulable")]

    def captured(self, namespace):
        """How many of its containers' runs the agents have begun to capture."""
        states = self.root.glob("n?/lib/nccl-triage/node/runs/*/state.json")
        return sum(f'"{namespace}"' in path.read_text() for path in states)

    def running(self, namespace, count=3):
        """Wait until the namespace's pods run and their agents follow them, and return them."""
        eventually(lambda: self.phases(namespace) == ["Running"] * count)
        eventually(lambda: self.captured(namespace) >= count)
        return self.pods(namespace)

    def let_go(self, name):
        (self.root / "signals" / name).touch()

    def trainer_spec(self, script, restart="Never", more_mounts=None):
        """A pod with nothing of ours in it, in the subdomain `train`.

        Its script may `await NAME`, which `let_go` ends, run `python` with torch, and `train`.
        """
        mounts = {
            "/packages": Path(importlib.util.find_spec("torch").origin).parents[1],
            "/python": Path(sys.base_prefix).resolve(),
            "/jobs": REPOSITORY / "tests/jobs",
            "/samples": SAMPLES,
            "/signals": self.root / "signals",
        } | (more_mounts or {})
        spec = pod_spec(PRELUDE + script, restart) | {"subdomain": "train", "volumes": []}
        mounted = spec["containers"][0]["volumeMounts"] = []
        for index, (at, source) in enumerate(mounts.items()):
            spec["volumes"].append({"name": f"host{index}", "hostPath": {"path": str(source)}})
            mounted.append({"name": f"host{index}", "mountPath": str(at), "readOnly": True})
        return spec

    def job(self, namespace, script, **options):
        self.create(*self._job(namespace, script, **options))

    def checkpointed_job(self, namespace, allows):
        """A watched Job that may not fail, with a folder for its checkpoint, which is returned."""
        (folder := self.root / "signals" / namespace).mkdir()
        folder.chmod(0o777)
        script = f"python /jobs/checkpointed.py /signals/{namespace}"
        peers, job = self._job(namespace, script, pods=2)
        job["metadata"]["annotations"] = {"nccl-triage/allow": allows} if allows else {}
        template = job["spec"]["template"]
        template["metadata"] = {}
        for mount in template["spec"]["containers"][0]["volumeMounts"]:
            mount["readOnly"] = mount["mountPath"] != "/signals"
        # A cordoned node would count as one on which the pods are not yet spread.
        template["spec"]["topologySpreadConstraints"][0]["nodeTaintsPolicy"] = "Honor"
        self.create(peers, job)
        return folder

    def _job(self, namespace, script, pods=3, restart="Never", retries=0, node=None):
        """An Indexed Job with a trainer's pod on each node, after its Service."""
        ranks = f"export RANK=$JOB_COMPLETION_INDEX WORLD_SIZE={pods} MASTER_ADDR=train-0.train\n"
        spec = self.trainer_spec(ranks + script, restart) | {
            "topologySpreadConstraints": [
                {
                    "maxSkew": 1,
                    "topologyKey": "kubernetes.io/hostname",
                    "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": {"matchLabels": {"job-name": "train"}},
                }
            ],
            **({"nodeName": node} if node else {}),
        }
        counts = {"completions": pods, "parallelism": pods, "backoffLimit": retries}
        template = {"metadata": {"annotations": NOT_WATCHED}, "spec": spec}
        job = {"completionMode": "Indexed", **counts, "template": template}
        peers = {"clusterIP": "None", "selector": {"job-name": "train"}}
        return (
            item("v1", "Service", "train", peers | {"publishNotReadyAddresses": True}, namespace),
            item("batch/v1", "Job", "train", job, namespace),
        )

    def log_in_kernel(self, node, line):
        assert node in NODES
        with open(self.root / node / "log/kernel.log", "a") as log:
            log.write(line)


def item(version, kind, name, spec, namespace=None, **metadata):
    metadata |= {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def pod(namespace, name, spec, node, env=None, **metadata):
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    spec["containers"][0]["env"] = variables
    spec |= {"nodeName": node, "hostname": name}
    return item("v1", "Pod", name, spec, namespace, **metadata)


def pod_spec(script, restart="Never"):
    """It passes Pod Security's `restricted`."""
    security = {
        "runAsUser": 1000,
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {
        "name": "main",
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "securityContext": security,
    }
    return {"restartPolicy": restart, "terminationGracePeriodSeconds": 1, "containers": [container]}
