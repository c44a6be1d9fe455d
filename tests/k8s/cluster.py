"""A real control plane and three kubelets. All of it ends with the cluster's first process."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.k8s import images
from tests.support.waiting import eventually

NODES = ["n1", "n2", "n3"]
LAN = "10.77.0.1"
PROGRAMS = images.CACHE / "kubernetes/bin"

CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""
COREFILE = f"""
. {{
    bind {LAN}
    kubernetes cluster.local {{
        kubeconfig admin.conf test
        ttl 1
    }}
}}
"""


def why_not_here():
    if os.geteuid() != 0:
        return "the Kubernetes tests need root"
    if not ((PROGRAMS / "kubelet").exists() and (images.CACHE / "mpi/ready").exists()):
        return "Kubernetes is not installed; `make test` installs it on Debian, with micromamba"
    if "memory" not in _hierarchies():
        return "the test cluster's nodes need cgroup v1"
    return None


def _hierarchies():
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name.removeprefix("name="): path for _, name, path in lines if name}


class Cluster:
    def __init__(self, root):
        self.root, self.unshare, self.cgroups, self.helpers = root, None, [], []
        self.env = {
            "PATH": f"{PROGRAMS}:/usr/bin:/bin:/usr/sbin:/sbin",
            "KUBECONFIG": str(root / "admin.conf"),
            "HOME": str(root),
        }

    def start(self):
        (self.root / "images").mkdir()
        images.build(self.root / "images")
        self._make_credentials()
        (self.root / "Corefile").write_text(COREFILE)
        (self.root / "hierarchies").write_text(" ".join(_hierarchies()))
        for index, node in enumerate(NODES, 1):
            self._lay_out(node, index)
        namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        boot = ["unshare", *namespaces, "bash", Path(__file__).with_name("boot.sh"), self.root]
        with open(self.root / "boot.log", "w") as log:
            self.unshare = subprocess.Popen(boot, env=self.env, stdout=log, stderr=log)
        eventually(lambda: (self.root / "booted").exists() or self.unshare.poll() is not None)
        assert self.unshare.poll() is None, (self.root / "boot.log").read_text()
        self.init = int(subprocess.check_output(["pgrep", "--parent", str(self.unshare.pid)]))
        eventually(lambda: self.kubectl("get", "nodes").count(" Ready ") == len(NODES), 300)

    def stop(self):
        if self.unshare:
            self.unshare.kill()
            for process in [self.unshare, *self.helpers]:
                process.wait()
        for group in self.cgroups:
            eventually(lambda group=group: _removed(group))
        shutil.rmtree(self.root)

    def start_helper(self, *command):
        self.helpers.append(subprocess.Popen(self._inside(command), env=self.env))

    def run(self, *command, check=True, input=None):
        done = subprocess.run(
            self._inside(command), env=self.env, capture_output=True, text=True, input=input
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", *arguments, "--output=json"))
        return found.get("items", found)

    def create(self, *items):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("create", "--filename=-", input=listed)

    def signal(self, name, pattern):
        """Only the cluster's own processes can be seen from inside it."""
        self.run("pkill", f"-{name}", "--full", pattern)

    @contextlib.contextmanager
    def api_outage(self):
        (self.root / "outage").touch()
        self.signal("KILL", "^kube-apiserver")
        try:
            yield
        finally:
            (self.root / "outage").unlink()
            eventually(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok")

    def _inside(self, command):
        enter = ["nsenter", f"--target={self.init}", "--net", "--mount", "--pid"]
        return [*enter, *map(str, command)]

    def _make_credentials(self):
        def certify(name, subject, *more):
            request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
            files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", subject]
            subprocess.run(
                [*request, *files, *more], cwd=self.root, check=True, capture_output=True
            )

        certify("ca", "/CN=test")
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        certify("api", "/CN=api", *signed, "-addext", f"subjectAltName=IP:{LAN},IP:10.78.0.1")
        subjects = {node: f"/O=system:nodes/CN=system:node:{node}" for node in NODES}
        for name, subject in (subjects | {"admin": "/O=system:masters/CN=admin"}).items():
            certify(name, subject, *signed)
            server = {"server": f"https://{LAN}:6443", "certificate-authority": "ca.crt"}
            user = {"client-certificate": f"{name}.crt", "client-key": f"{name}.key"}
            config = {
                "current-context": "test",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": user}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            }
            (self.root / f"{name}.conf").write_text(json.dumps(config))

    def _lay_out(self, node, index):
        folder = self.root / node
        for name in ("lib", "log", "cni"):
            (folder / name).mkdir(parents=True)
        (folder / "log/kernel.log").touch(mode=0o644)
        (folder / "containerd.toml").write_text(
            CONTAINERD.format(pause=images.PAUSE, folder=folder)
        )
        addresses = {"subnet": f"10.79.{index}.0/24", "routes": [{"dst": "10.76.0.0/14"}]}
        bridge = {"type": "bridge", "isGateway": True, "hairpinMode": True}
        plugins = [bridge | {"ipam": {"type": "host-local", **addresses}}]
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": plugins}
        (folder / "cni/pods.conflist").write_text(json.dumps(network))
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": str(self.root / "ca.crt")}},
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "resolvConf": "",
            "clusterDNS": [LAN],
            "clusterDomain": "cluster.local",
            "volumePluginDir": "/var/lib/kubelet/flex",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            "featureGates": {"KubeletCrashLoopBackOffMax": True},
            "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
        }
        (folder / "kubelet.json").write_text(json.dumps(kubelet))
        groups = []
        for name, path in _hierarchies().items():
            groups.append(group := Path(f"/sys/fs/cgroup/{name}{path}/{self.root.name}-{node}"))
            group.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems") if name == "cpuset" else ():
                (group / setting).write_text((group.parent / setting).read_text())
        (folder / "cgroups").write_text("".join(f"{group}\n" for group in groups))
        self.cgroups += groups


def _removed(group):
    for folder, _, _ in os.walk(group, topdown=False):
        with contextlib.suppress(OSError):  # its processes are still dying
            os.rmdir(folder)
    return not group.exists()
