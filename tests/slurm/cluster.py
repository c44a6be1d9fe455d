"""Debian's slurmctld, slurmd and munge as four nodes, with nccl-triage installed as a site would.

Each node has its own host name, processes, /etc, /run, /var/lib and /var/tmp. Everything lives in
namespaces that end with the cluster's first process.
"""

import contextlib
import json
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import slack_standin
from tests.support.command import REPOSITORY
from tests.support.exposing import mounts_that_expose
from tests.support.waiting import eventually

NODES = ["n1", "n2", "n3", "n4"]
TRIAGE = [sys.executable, "-m", "triage.cli"]
USERS = {"researcher": 61001, "user2": 61003}

_SLURMCTLD = ("--full", r"^\S*slurmctld -D")  # 24.11 changes its name when it is reconfigured

SLURM_CONF = """
ClusterName=test
SlurmctldHost=ctl
SlurmUser=slurm
AuthInfo=socket={root}/munge/sock,cred_expire=10
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile={root}/spool/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
ReturnToService=1
KillWait=2
NodeName=n[1-4] NodeHostname=n[1-4] Port=[17001-17004] CPUs=8
PartitionName=p Nodes=ALL Default=YES
Prolog={root}/prolog.d/*
Epilog={root}/epilog
RebootProgram={root}/reboot
"""
# The lines that slurm.conf gains with each option.
SLURM_CONF_OF = {
    "backup": "SlurmctldHost=ctl2\nSlurmctldTimeout=4\nCommunicationParameters=NoCtldInAddrAny\n",
    "configless": "SlurmctldParameters=enable_configless\n",
    "prefix": "",
}
# A node ends with its slurmd. boot.sh starts the next one as after a boot.
REBOOT = (
    "#!/bin/sh\necho reboot | tee /var/tmp/booting >>/var/tmp/reboots; pkill -KILL -f ^slurmd\n"
)
SYSTEMD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SETTINGS = """
capture_stacks = true
[service]
report_deadline_s = 20
data_dir = "{root}/service"
[controller]
state_dir = "{root}/controller"
token_file = "{root}/controller/token"
node_poll_s = 1
[admin]
token_file = "{root}/admin.token"
[node]
state_dir = "/var/tmp/nccl-triage"
kernel_log = "/var/tmp/kernel.log"
token_file = "/var/tmp/node.token"
join_token_file = "/var/tmp/join.token"
heartbeat_s = 2
[slack]
token_file = "{root}/slack.token"
api_url = "http://127.0.0.1:8471/api"
email_pattern = "{{user}}@example.org"
admin_channel = "C-ADMINS"
[policy]
same_fault_hosts = 9
"""


def why_not_here():
    if os.geteuid() != 0:
        return "the Slurm tests need root, to give each node its own host name and disk"
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    for program in ("slurmctld", "slurmd", "munged", "sbatch", "ip", "unshare", "setpriv"):
        if not shutil.which(program, path=path):
            return f"{program} is not installed; `make test` installs it on Debian"
    if subprocess.run(
        ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "true"]
    ).returncode:
        return "this machine does not let root make namespaces"
    return None


class Cluster:
    def __init__(self, root, plugstack="", bare=False, agents=False, options=()):
        """A `bare` cluster has nothing of ours yet, and has slurm.conf in its usual place.

        With `agents`, every node runs its agent. The `options` are for a bare cluster:
        - backup: the host ctl2 runs a backup slurmctld.
        - configless: the nodes fetch slurm.conf from slurmctld.
        - prefix: only PATH and SLURM_CONF lead to Slurm's commands, headers and slurm.conf.
        """
        self.options = options
        self.with_agents = agents
        self.agents = {}  # The running ones, by node.
        self.root, self.work, self.plugstack, self.bare = root, root / "work", plugstack, bare
        self.ids = {name: (uid, uid) for name, uid in USERS.items()}
        self.ids |= {name: tuple(pwd.getpwnam(name)[2:4]) for name in ("root", "slurm")}
        self.env = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
        if not bare:
            self.env["NCCL_TRIAGE_CONFIG"] = str(root / "config.toml")
        if not bare or "prefix" in options:
            self.env["SLURM_CONF"] = str(root / "slurm.conf")
        if "prefix" in options:
            self.env["PATH"] += f":{root}/prefix/bin"
        self.daemons = {}
        self.unshare = self.init = None

    def start(self):
        self._lay_out()
        namespaces = [
            "--net",
            "--mount",
            "--uts",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        boot = Path(__file__).with_name("boot.sh")
        with open(self.root / "slurm.log", "w") as log:
            self.unshare = subprocess.Popen(
                ["unshare", *namespaces, "bash", boot, self.root, *self.options],
                env=self.env,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: (self.root / "booted").exists() or self.unshare.poll() is not None)
        assert self.unshare.poll() is None, (self.root / "slurm.log").read_text()
        self.init = self._child_of(self.unshare.pid)
        eventually(lambda: set(self.states().values()) == {"idle"})
        if not self.bare:
            self._install()
            for name in ("slack", "service", "controller"):
                self.start_daemon(name)
            self.start_stopped_agents()

    def stop(self):
        if self.unshare:
            self.unshare.kill()
            for process in [self.unshare, *self.daemons.values(), *self.agents.values()]:
                process.wait()

    def start_daemon(self, name):
        """Start `slack`, `service`, `controller` or `backup-controller`. Its log is NAME.log."""
        if name == "slack":
            stand_in = [sys.executable, slack_standin.__file__, "8471", self.root / "messages.json"]
            self.daemons[name] = self.spawn(name, *stand_in)
        elif name == "service":
            self.daemons[name] = self._start_unit("nccl-triage", name)
            eventually(lambda: self.run(*TRIAGE, "incidents", "list", check=False))
        else:
            host = "ctl2" if name == "backup-controller" else None
            self.daemons[name] = self._start_unit("nccl-triage-controller", name, host)

    def stop_daemon(self, name):
        """Kill it with SIGKILL, as in a crash."""
        self._kill(self.daemons.pop(name))

    def restart_service(self):
        """Restart it as `systemctl restart` does, which lets it finish its work."""
        self._kill(self.daemons.pop("service"), signal.SIGTERM)
        self.start_daemon("service")

    def start_agent(self, node):
        """Run the node's agent as systemd would. Its log is agent-NODE.log."""
        self.agents[node] = self._start_unit("nccl-triage-agent", f"agent-{node}", node)

    def stop_agent(self, node):
        """Kill the node's agent with SIGKILL."""
        self._kill(self.agents.pop(node))

    def start_stopped_agents(self):
        for node in NODES if self.with_agents else []:
            if node not in self.agents or self.agents[node].poll() is not None:
                self.start_agent(node)

    def spawn(self, log_name, *command, user="root", node=None):
        """Start a command that runs on in the cluster, and return the nsenter that waits for it."""
        with open(self.root / f"{log_name}.log", "a") as log:
            return subprocess.Popen(
                self._inside(command, user, node), env=self.env, stdout=log, stderr=log
            )

    def _start_unit(self, name, log_name, node=None):
        """Run an installed unit as systemd would: as its user, and with its own environment."""
        text = self.run("cat", f"/etc/systemd/system/{name}.service", node=node)
        fields = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
        variables = [f"PATH={SYSTEMD_PATH}", *shlex.split(fields["Environment"])]
        if file := fields.get("EnvironmentFile"):
            variables += self.run("cat", file.removeprefix("-"), node=node, check=False).split()
        command = ["env", "--unset=SLURM_CONF", *variables, *shlex.split(fields["ExecStart"])]
        return self.spawn(log_name, *command, user=fields["User"], node=node)

    def _kill(self, process, how=signal.SIGKILL):
        """Send one signal to what `spawn` started, wait for its end, and leave its children."""

        def signal_was_sent():
            with contextlib.suppress(subprocess.CalledProcessError, OSError):
                pid = self._child_of(process.pid)
                # On a node there is a second nsenter, and each forks once.
                if process.args.count("nsenter") == 2:
                    pid = self._child_of(pid)
                os.kill(pid, how)
                return True

        eventually(lambda: process.poll() is not None or signal_was_sent())
        eventually(lambda: process.poll() is not None)

    def start_afresh(self, **policy):
        """The service again, with no history and this policy."""
        self.stop_daemon("service")
        for path in (self.root / "service").glob("triage.db*"):
            path.unlink()
        lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in policy.items())
        config = self.root / "config.toml"
        config.write_text(f"{config.read_text().partition('[policy]')[0]}[policy]\n{lines}")
        self.start_daemon("service")
        eventually(lambda: self.run(*TRIAGE, "quarantine", "show", "n1", check=False))

    def run(self, *command, user="root", check=True, node=None, input=""):
        done = subprocess.run(
            self._inside(command, user, node),
            env=self.env,
            capture_output=True,
            text=True,
            timeout=120,
            input=input,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip() or done.stderr.strip() * (check is None)

    @contextlib.contextmanager
    def crashed(self, node):
        (self.root / f"down-{node}").touch()
        self.run("kill", "-KILL", self._init_of(node))
        if agent := self.agents.pop(node, None):
            agent.wait()
        try:
            yield
        finally:
            (self.root / f"down-{node}").unlink()
            if agent:
                eventually(lambda: self.run("pgrep", "-f", f"^slurmd .*-N {node}", check=False))
                self.start_agent(node)

    @contextlib.contextmanager
    def primary_down(self):
        """Kill the primary slurmctld. Each change of control is complete before this goes on."""

        def in_control():
            with contextlib.suppress(OSError):
                return ["ctl", "ctl2"][(self.root / "state/heartbeat").read_bytes()[-1]]

        (self.root / "down-ctl").touch()
        self.run("kill", "-KILL", self.run("cat", "/run/slurmctld.pid"))
        eventually(lambda: in_control() == "ctl2")
        yield
        (self.root / "down-ctl").unlink()
        eventually(lambda: in_control() == "ctl")

    def _init_of(self, node):
        return self.run("pgrep", "--oldest", "--full", f"^bash -c hostname {node};")

    def reconfigure(self, lines):
        """Each line takes the place of any with its name. One with no value removes that."""
        conf = self.root / "slurm.conf"
        named = tuple(f"{line.partition('=')[0]}=" for line in lines)
        kept = [line for line in conf.read_text().splitlines() if not line.startswith(named)]
        conf.write_text("\n".join([*kept, *(line for line in lines if line[-1] != "="), ""]))
        before = self.run("pgrep", *_SLURMCTLD)
        self.run("pkill", *_SLURMCTLD)
        eventually(lambda: self.run("pgrep", *_SLURMCTLD, check=False) not in ("", before))
        eventually(lambda: not self.run("scontrol", "reconfigure", check=None))

    def triage(self, *arguments):
        return json.loads(self.run(*TRIAGE, *arguments, "--json"))

    def checks_not_passed(self, node=None):
        """Each with how to mend it."""
        found = json.loads(self.run(*TRIAGE, "slurm", "check", "--json", node=node, check=False))
        return {check["name"]: check["fix"] for check in found if check["status"] != "pass"}

    def units(self, node=None):
        """Our systemd units on a host, and the links that enable them."""
        find = ["find", "/etc/systemd/system", "-name", "nccl-triage*", "-printf", "%P "]
        return set(self.run(*find, node=node).split())

    def submit(self, script, *options, user="researcher"):
        name = f"--job-name=job-{os.urandom(4).hex()}"  # jobs of one name would be a crash loop
        return self.run("sbatch", "--parsable", name, *options, "--wrap", script, user=user)

    def train(self, *job_options, before="", after="", sbatch=(), user="researcher"):
        """A real torch job with one rank on each node. It sets nothing for Flight Recorder."""
        train = shlex.join([sys.executable, str(REPOSITORY / "tests/jobs/train.py"), *job_options])
        # Only a stalled rank must be ended. The peers of a dead one need time to notice.
        wait_s = 4 if "--fault=stall" in job_options else 30
        return self.submit(
            "export MASTER_ADDR=n1 MASTER_PORT=$((20000 + SLURM_JOB_ID)) GLOO_SOCKET_IFNAME=lo\n"
            "export NCCL_TRIAGE_CAPTURE=0 NCCL_TRIAGE_WATCH=0\n"
            f"{before}\nsrun --wait={wait_s} {train}\n{after}",
            *("--nodes=4", "--exclusive", *sbatch),
            user=user,
        )

    def job_state(self, job):
        return self.run("squeue", "-h", "--states=all", "-j", job, "-o", "%T")

    def job_field(self, job, *fields):
        """The fields are named as `squeue --Format` has them."""
        columns = ",".join(f"{field}:|" for field in fields)
        shown = self.run("squeue", "-h", "--states=all", "-j", job, "-O", columns)
        return shown.replace("|", " ").strip()

    def wait_for_end(self, job):
        busy = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"}
        eventually(lambda: self.job_state(job) not in busy, 180)

    def release(self):
        """Slurm's, such as 22.05.8."""
        return self.run("sinfo", "--version").split()[-1]

    def states(self):
        shown = self.run("sinfo", "-h", "-N", "-o", "%N %T", check=False)
        # For a moment, Slurm marks a resumed node as not yet heard from, and one that backfill has
        # an eye on as planned.
        lines = shown.replace("planned", "idle").splitlines()
        return dict(line.rstrip("*").split() for line in lines)

    def reason(self, node):
        return self.run("sinfo", "-h", "-n", node, "-o", "%E")

    def kernel_log(self, node):
        return self.root / "disk" / node / "kernel.log"

    def files_on_nodes(self):
        """Whatever the hooks and the collector still keep about any job."""
        state = "lib/*/nccl-triage/node" if self.bare else "disk/*/nccl-triage"
        areas = (f"{state}/{area}/*" for area in ("jobs", "ended", "spool"))
        return [path for area in areas for path in self.root.glob(area)]

    def incidents(self, job):
        listed = [i for i in self.triage("incidents", "list") if i["job_id"] == job]
        return [self.triage("incidents", "show", str(i["id"])) for i in listed]

    def messages(self, job, channel):
        every = json.loads((self.root / "messages.json").read_text())
        posted = [message for message in every if message["channel"] == channel]
        return [m["text"] for m in posted if re.search(rf"\b[Jj]ob {job}\b", m["text"])]

    def _inside(self, command, user, node=None):
        uid, gid = self.ids.get(user, (user, user))
        enter = ["nsenter", f"--target={self.init}", "--net", "--mount", "--uts", "--pid"]
        if node:
            enter += ["nsenter", f"--target={self._init_of(node)}", "--mount", "--uts", "--pid"]
        become = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
        return [*enter, *become, "env", f"--chdir={self.work}", *map(str, command)]

    def _child_of(self, pid):
        return int(subprocess.check_output(["pgrep", "--parent", str(pid)]))

    def _lay_out(self):
        root = self.root
        root.chmod(0o755)
        owners = {"state": "slurm", "work": "researcher", "prolog.d": "root"}
        for folder in [
            "munge",
            "prefix/bin",
            "prefix/include",
            *owners,
            *(f"{area}/{n}" for area in ("disk", "spool") for n in [*NODES, "ctl2"]),
            *(f"lib/{host}" for host in ["ctl", *NODES, "ctl2", "image"]),
        ]:
            (root / folder).mkdir(parents=True)
            os.chown(root / folder, *self.ids[owners.get(folder, "root")])
        addresses = [f"127.0.0.{10 + i} {name}" for i, name in enumerate(["ctl", *NODES, "ctl2"])]
        (root / "hosts").write_text("\n".join(["127.0.0.1 localhost", *addresses, ""]))
        accounts = [f"{name}:x:{uid}:{uid}::{self.work}:/bin/sh\n" for name, uid in USERS.items()]
        (root / "passwd").write_text(Path("/etc/passwd").read_text() + "".join(accounts))
        (root / "expose.sh").write_text(mounts_that_expose(root / "exposed"))
        (root / "messages.json").write_text("[]")
        self.work.chmod(0o1777)
        (root / "config.toml").write_text(SETTINGS.format(root=root))
        (root / "slack.token").write_text(slack_standin.TOKEN)
        more = "".join(SLURM_CONF_OF[option] for option in self.options)
        (root / "slurm.conf").write_text(SLURM_CONF.format(root=root) + more)
        (root / "plugstack.conf").write_text(self.plugstack)
        for own in (root / "prolog.d/10-site", root / "epilog"):  # the site's own hooks
            own.write_text(f"#!/bin/sh\necho {own.name} >>{self.work}/site-$SLURM_JOB_ID\n")
            own.chmod(0o755)
        (root / "reboot").write_text(REBOOT)
        (root / "reboot").chmod(0o755)
        for node in NODES:
            self.kernel_log(node).touch(mode=0o644)

    def _install(self):
        """As docs/slurm.md says to."""
        self.installed = self.run(*TRIAGE, "slurm", "install")
        for node in NODES:
            token = self.run(*TRIAGE, "token", "node", node)
            self.run(*TRIAGE, "slurm", "install", "--node", node=node, input=token)
        self.switch_on(self.installed)

    def switch_on(self, printed):
        """Put what `install` printed in Slurm's files, and wait until every node has it."""
        with open(self.root / "plugstack.conf", "a") as plugstack:
            plugstack.writelines(re.findall(r"plugstack.conf: (.*\n?)", printed))
        self.reconfigure([line for line in printed.splitlines() if line[0] != "#"])

        def hooks_run():
            job = self.submit("srun printenv TORCH_FR_BUFFER_SIZE", "--nodes=4")
            self.wait_for_end(job)
            return (self.work / f"slurm-{job}.out").read_text().split().count("2000") == 4

        eventually(hooks_run, 30)
