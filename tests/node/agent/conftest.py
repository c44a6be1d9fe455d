import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from tests.node.agent import fake_rank
from tests.support.exposing import mounts_that_expose
from tests.support.waiting import eventually
from triage.model.snapshot import RunningAttempt
from triage.node.agent.watching import watcher_process
from triage.node.agent.watching.supervisor import Supervisor
from triage.node.job_processes import JobProcesses
from triage.node.local_jobs import JobToWatch
from triage.settings.schema import Settings
from triage.util.sandbox import User


class Node:
    """A scheduler's jobs of real users, a real Supervisor, and a sender that only keeps reports."""

    def __init__(self, root):
        self.root = root
        self.jobs, self.reports, self.keepers, self.described_jobs = [], [], [], []
        self.supervisor = None

    def start(self, **settings):
        self.supervisor = Supervisor(Settings(watch_wait_s=2, **settings), self, self)

    def add_job(self, job_id, uid, **fields):
        folder = self.root / job_id
        folder.mkdir(mode=0o700)
        os.chown(folder, uid, uid)
        job = JobToWatch(
            id=job_id,
            attempt=RunningAttempt(job_id=job_id, restart=0, user=f"user{uid}", started_at=1),
            node="n1",
            user=User(uid, uid, (uid, 61100)),
            processes=JobProcesses(ancestor=f"keeper-of-{job_id}\0"),
        )
        folders = {name: folder for name, value in fields.items() if value is ...}
        self.jobs.append(job.model_copy(update=fields | folders))
        return self.jobs[-1]

    def start_rank(self, job, rank, uid=None, variables=()):
        """Start it below a process of root's that names the job, and return its pid."""
        uid = job.user.uid if uid is None else uid
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        program = ["/usr/bin/python3", self.root / "fake_rank.py", job.pulse_folder or ""]
        command = shlex.join(map(str, [*become, "env", f"RANK={rank}", *variables, *program]))
        keeper = subprocess.Popen(
            [f"keeper-of-{job.id}", "-c", f"{command} & wait"],
            executable="/bin/sh",
            cwd="/",
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.keepers.append(keeper)
        return int(keeper.stdout.readline())

    def until(self, check):
        return eventually(lambda: self.supervisor.step() or check())

    def watchers(self):
        """Those that have become their users."""
        found = []
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                is_watcher = child.cmdline()[-1:] == ["triage.node.agent.watching.watcher_main"]
                status = Path(f"/proc/{child.pid}/status").read_text()
                if is_watcher and "NoNewPrivs:\t1" in status:
                    found.append(child)
        return found

    def jobs_to_watch(self):
        return self.jobs

    def described(self, job):
        self.described_jobs.append((job.id, threading.current_thread() is threading.main_thread()))
        return job.attempt.model_copy(update={"name": "llama"})

    def offer(self, job, report):
        self.reports.append(report)

    def keep_only(self, jobs):
        pass


@pytest.fixture
def node(monkeypatch):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("it takes root, and mount namespaces, to run jobs as several users")
    root = Path(tempfile.mkdtemp(prefix="watching-", dir="/tmp"))  # Other users must reach it.
    root.chmod(0o755)
    shutil.copy(fake_rank.__file__, root)
    (root / "fake_rank.py").chmod(0o644)
    script = f'PATH=/usr/bin:/bin\n{mounts_that_expose(root / "exposed")}exec "$@"'
    exposed = ["/usr/bin/unshare", "--mount", "/bin/sh", "-c", script, "sh"]
    monkeypatch.setattr(watcher_process, "COMMAND", [*exposed, *watcher_process.COMMAND])
    node = Node(root)
    before = set(psutil.Process().children())
    yield node
    node.jobs = []
    for keeper in node.keepers:
        os.killpg(keeper.pid, signal.SIGKILL)
        keeper.communicate()
    if node.supervisor:
        node.until(lambda: set(psutil.Process().children()) <= before)
    shutil.rmtree(root)
