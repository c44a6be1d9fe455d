"""The agent's process, `nccl-triage k8s agent`.

The main thread gathers evidence, and never waits for the network. Other threads raise alarms,
collect, send and clean up. Fatal faults, heartbeats and the watching of running jobs are left to
triage/node/agent, as on Slurm.
"""

import logging
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from k8s_operator import names
from k8s_operator.agent import cleanup, reporting
from k8s_operator.agent.node_token import refresh_node_token
from k8s_operator.agent.pods_to_watch import PodsToWatch
from k8s_operator.agent.run_tracker import MAX_BYTES, RunTracker
from k8s_operator.agent.running_attempts import RunningAttempts
from k8s_operator.job_attempt import PLURAL, JobAttempt, read_attempt
from k8s_operator.kube.client import Api, Json
from k8s_operator.kube.informer import Informer
from k8s_operator.pods import WatchedPods
from triage.model.node_health import RunningJob
from triage.model.snapshot import RunningAttempt
from triage.node import job_folder, upload
from triage.node.agent import main as node_agent
from triage.node.local_jobs import JobToWatch
from triage.node.spool import Spool
from triage.settings.schema import Settings
from triage.util.periodic import periodic, start_periodic

TICK_S = 0.2  # An emptyDir can be gone within a second of its pod's end.
KERNEL_LOG_INTERVAL_S = 2
_TOKEN_INTERVAL_S = 600  # The service's secret may be replaced, which ends every token.
_TOKEN_RETRY_S = 2
_HEARTBEAT = Path("/tmp/alive")  # The pod's probes look at this file's age.
_HEARTBEAT_INTERVAL_S = 5

log = logging.getLogger(__name__)


class Agent:
    """The agent's work on pods. It is also the LocalJobs and the WatchableJobs for Kubernetes."""

    def __init__(self, settings: Settings, node: str) -> None:
        self.settings = settings
        self.node = node
        self.api = Api()
        job_folder.ended_folders(settings.node)  # This makes the folder, so readers can reach it.
        shutil.rmtree(settings.node.state_dir / "drafts", ignore_errors=True)
        self.runs = RunTracker(settings)
        self.spool = Spool(settings.node.state_dir)
        self.pods = WatchedPods(self.api, fieldSelector=f"spec.nodeName={node}")
        self.attempts_path = names.custom_resources(PLURAL, settings.kubernetes.namespace)
        self.attempts = Informer(
            self.api, self.attempts_path, self._if_relevant, labelSelector=f"{names.PHASE}!=running"
        ).start()
        running = RunningAttempts(self.api, self.attempts_path, self.attempts.values)
        self.to_watch = PodsToWatch(settings, self.pods.values, self.runs, running)
        self._groups_asked_to_dump: set[str] = set()
        self._alarms_raised: set[tuple[str, float | None]] = set()
        self._kernel_log_due_at = 0.0
        self._token_due_at = 0.0
        self._heartbeat_due_at = 0.0

    def tick(self) -> None:
        """Gather evidence, and show the probes that the agent is alive.

        After a bug there is no heartbeat, so that Kubernetes restarts the agent if it persists.
        """
        try:
            self._gather_and_report()
        except OSError:
            self._beat()  # A restart would not cure a failing disk.
            raise
        self._beat()

    def raise_alarms(self) -> None:
        """Tell the operator and the other agents of jobs that show a timeout but keep running."""
        now = time.time()
        wanted = {
            (state.pod.group, state.first_timeout_at): state
            for state in self.runs.states()
            if reporting.wants_alarm(state, now)
        }
        for group, timeout_at in wanted.keys() - self._alarms_raised:
            state = wanted[group, timeout_at]
            alarm = JobAttempt(
                name=group,
                phase="alarm",
                group=group,
                job_id=state.pod.job_id,
                started_at=timeout_at or 0,
                only_lost_a_peer=state.only_lost_a_peer,
            )
            self.api.try_call("POST", self.attempts_path, alarm.as_object())
        self._alarms_raised = set(wanted)

    def send(self) -> None:
        if time.time() >= self._token_due_at:
            refresh_node_token(self.settings)
            self._token_due_at = time.time() + _TOKEN_INTERVAL_S
        upload.send_all(self.settings, self.spool, self.node)

    def renew_token_soon(self) -> None:
        self._token_due_at = min(self._token_due_at, time.time() + _TOKEN_RETRY_S)

    def node_name(self) -> str:
        return self.node

    def started_before(self, moment: float) -> list[RunningJob]:
        """List the jobs with a container here. A fault may have ended one a moment ago."""
        pods = [
            state.pod
            for state in self.runs.states()
            if state.run.started_at <= moment <= (state.ended_at or moment)
        ]
        users = {pod.job_id: pod.namespace for pod in pods}
        return [RunningJob(job_id=job_id, user=user) for job_id, user in users.items()]

    def jobs_to_watch(self) -> list[JobToWatch]:
        return self.to_watch.jobs_to_watch()

    def described(self, job: JobToWatch) -> RunningAttempt:
        return job.attempt

    def collect(self) -> None:
        if job_folder.ended_folders(self.settings.node):
            subprocess.run([sys.executable, "-m", "k8s_operator.agent.collector"], check=True)

    def clean(self) -> None:
        self.runs.room = MAX_BYTES - cleanup.size_of(self.runs.folder)
        cleanup.clean_stack_folders(self.runs.stack_folders, self.runs.is_open)
        states = self.runs.states()
        if self.pods.synced:
            in_use = {pod.uid for pod in self.pods.values()}
            in_use |= {state.pod.uid for state in states if not state.closed}
            cleanup.clean_dump_dirs(self.settings.kubernetes.pod_spool_dir, in_use)

    def _gather_and_report(self) -> None:
        now = time.time()
        attempts = self.attempts.values()
        if self.pods.synced:
            self.runs.follow(self.pods.values())
        if now >= self._kernel_log_due_at:
            self._kernel_log_due_at = now + KERNEL_LOG_INTERVAL_S
            self.runs.read_kernel_log()
        self.runs.gather()
        self._ask_timed_out_jobs_to_dump(attempts)
        self.to_watch.note_timeouts(attempts)
        reporting.claim(self.runs.by_id, attempts)
        for attempt, runs in list(reporting.due(self.runs.by_id.values(), now)):
            reporting.set_aside(self.settings.node.state_dir, attempt, runs)
            log.info("reporting on %s, restart %d", attempt.job_id, attempt.restart)

    def _ask_timed_out_jobs_to_dump(self, attempts: list[JobAttempt]) -> None:
        """Ask a job's running containers to dump, once, when any of its pods shows a timeout."""
        running = [run for run in self.runs.by_id.values() if run.state.ended_at is None]
        timed_out = {attempt.group for attempt in attempts if attempt.phase == "alarm"}
        timed_out |= {run.state.pod.group for run in running if run.state.first_timeout_at}
        not_yet_asked = timed_out - self._groups_asked_to_dump
        for run in running:
            if run.state.pod.group in not_yet_asked:
                run.ask_for_dumps()
        self._groups_asked_to_dump = timed_out

    def _if_relevant(self, item: Json) -> JobAttempt | None:
        """Keep a JobAttempt if it may have run on this node. Alarms name no nodes, and are kept."""
        attempt = read_attempt(item)
        ran_here = any(place.node == self.node for place in attempt.members.values())
        unclaimed = (state.pod.group for state in self.runs.states() if state.attempt is None)
        may_have_run_here = ran_here or attempt.group in unclaimed
        return attempt if may_have_run_here or attempt.phase == "alarm" else None

    def _beat(self) -> None:
        if time.time() >= self._heartbeat_due_at:
            self._heartbeat_due_at = time.time() + _HEARTBEAT_INTERVAL_S
            _HEARTBEAT.touch()


def run(settings: Settings, node: str) -> None:
    """Run the agent until it is terminated."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    dump_dirs = settings.kubernetes.pod_spool_dir
    dump_dirs.mkdir(parents=True, exist_ok=True)
    dump_dirs.chmod(0o1777)  # Each pod's folder inherits this mode, and a pod may be any user.
    agent = Agent(settings, node)
    node_agent.start(settings, agent, on_refusal=agent.renew_token_soon)
    start_periodic("raising alarms", agent.raise_alarms, TICK_S)
    start_periodic("looking up attempts", agent.to_watch.look_up_attempts, 0.5)
    start_periodic("sending", agent.send, 0.5)
    start_periodic("collecting", agent.collect, 0.5)
    start_periodic("cleaning up", agent.clean, 30, longest_backoff_s=30)
    periodic("gathering evidence", agent.tick, TICK_S, longest_backoff_s=5)
