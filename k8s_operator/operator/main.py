"""The operator's process, `nccl-triage k8s operator`.

Every replica watches pods and serves the webhook. Only the elected leader changes anything.
"""

import logging
import os
import socket
from collections.abc import Callable

import uvicorn

from k8s_operator import names, tls
from k8s_operator.job_attempt import PLURAL, read_attempt
from k8s_operator.kube.client import Api
from k8s_operator.kube.informer import Informer
from k8s_operator.kube.leader_election import RENEW_INTERVAL_S, Lease
from k8s_operator.operator import lost_nodes, webhook
from k8s_operator.operator.actions.burn_in_runner import KubernetesBurnInRunner
from k8s_operator.operator.actions.job_verbs import KubernetesJobVerbs
from k8s_operator.operator.job_watcher import JobWatcher
from k8s_operator.operator.publisher import Publisher
from k8s_operator.operator.scheduler import Kubernetes
from k8s_operator.pods import WatchedPods
from triage.client import Client
from triage.controller import loop
from triage.settings.schema import Settings
from triage.util.periodic import start_periodic

log = logging.getLogger(__name__)


class _WithActions(Kubernetes):
    """The Scheduler, with what it takes to act on jobs and to run burn-ins."""

    def __init__(self, api: Api, settings: Settings, jobs: JobWatcher, pods: WatchedPods) -> None:
        super().__init__(api, settings.kubernetes.taint, jobs.ended_attempts, pods.values)
        self.job_verbs = KubernetesJobVerbs(api, pods, jobs.known)
        self.burn_in_runner = KubernetesBurnInRunner(api, settings, pods.values)


class _Leader:
    """The parts that only the leader has. They are made anew for each term, from what is stored."""

    def __init__(
        self, api: Api, settings: Settings, jobs: JobWatcher, pods: WatchedPods, term: int
    ) -> None:
        self.term = term
        self.jobs = jobs
        self.controller = loop.Controller(
            Client(settings, "controller"),
            _WithActions(api, settings, jobs, pods),
            settings.controller.node_poll_s,
            acts_on_jobs=settings.healing.enabled,
        )
        self.publisher = Publisher(api, Client(settings, "controller"), self.jobs.known)


class _Replica:
    def __init__(self, settings: Settings) -> None:
        namespace = settings.kubernetes.namespace
        self.settings = settings
        self.api = Api()
        self.pods = WatchedPods(self.api)
        attempts = names.custom_resources(PLURAL, namespace)
        selector = f"{names.PHASE}=alarm"
        self.alarms = Informer(self.api, attempts, read_attempt, labelSelector=selector).start()
        self.nodes = Informer(self.api, "/api/v1/nodes", lost_nodes.read_node).start()
        self.lease = Lease(self.api, namespace, socket.gethostname())
        self._leader: _Leader | None = None

    def campaign(self) -> None:
        """Try to become or to stay the leader. A new term starts once the pods are known."""
        self.lease.try_acquire_or_renew()
        if self.lease.held and self.pods.synced and self._current_leader() is None:
            term = self.lease.term
            namespace = self.settings.kubernetes.namespace
            jobs = JobWatcher(self.api, namespace, self.pods, self.alarms, self.nodes)
            self._leader = _Leader(self.api, self.settings, jobs, self.pods, term)
            log.info("leading")

    def while_leading(self, name: str, work: Callable[[_Leader], None], interval_s: float) -> None:
        """Repeat a piece of work in a thread of its own, whenever this replica leads."""

        def step() -> None:
            if leader := self._current_leader():
                work(leader)

        start_periodic(name, step, interval_s, longest_backoff_s=interval_s)

    def _current_leader(self) -> _Leader | None:
        leader = self._leader
        if leader and self.lease.held and leader.term == self.lease.term:
            return leader
        return None


def run(settings: Settings) -> None:
    """Run one replica until it is terminated."""
    replica = _Replica(settings)
    start_periodic("the leader election", replica.campaign, RENEW_INTERVAL_S)
    repeat = replica.while_leading
    repeat("following jobs", lambda leader: leader.jobs.follow(), 0.5)
    repeat("the controller's round", lambda leader: leader.controller.step(), loop.INTERVAL_S)
    repeat("publishing verdicts", lambda leader: leader.publisher.publish_verdicts(), 2)
    repeat("publishing quarantines", lambda leader: leader.publisher.publish_quarantines(), 2)
    config = uvicorn.Config(
        webhook.create_app(replica.api, replica.pods, settings),
        host=os.environ.get("POD_IP", "127.0.0.1"),
        port=settings.kubernetes.operator_port,
        access_log=False,
        log_config=None,
        timeout_graceful_shutdown=2,
    )
    tls.use_certificate(config, settings.kubernetes.tls_dir)
    uvicorn.Server(config).run()
