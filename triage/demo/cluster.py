"""Simulated nodes, each with its own folder and kernel log, which run the real collector."""

import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

from triage.demo.simulated import SimulatedScheduler
from triage.model.node_report import AttemptEnded
from triage.node import job_folder
from triage.node.collect.collector import attempt_of, collect_ended
from triage.node.spool import Spool
from triage.node.upload import send_all
from triage.service.credentials import Caller, Credentials
from triage.settings.file import NodeSettings
from triage.settings.schema import AdminSettings, ControllerSettings, ServiceSettings, Settings

USER = "researcher"


class SimulatedCluster:
    def __init__(self, root: Path, hosts: list[str], url: str) -> None:
        self.root = root
        self.scheduler = SimulatedScheduler(hosts)
        self.credentials = Credentials(ServiceSettings(data_dir=root / "service"))
        # `model_construct` reads no environment, so this machine's own settings play no part.
        self.settings = Settings.model_construct(
            url=url,
            service=ServiceSettings(data_dir=root / "service"),
            controller=ControllerSettings(token_file=self._token("controller", "controller")),
            admin=AdminSettings(token_file=self._token("admin", "admin")),
        )
        self.nodes = {host: self._node(host) for host in hosts}

    def run_job(
        self, job_id: str, name: str, sample: Path, user: str = USER, allows: str = ""
    ) -> None:
        """Leave on each node what the sample's job left there, and collect it into the spool."""
        ranks_on = defaultdict(list)
        for rank, host in json.loads((sample / "hosts.json").read_text()).items():
            ranks_on[host].append(rank)
        batch_host = next(iter(ranks_on))
        for host, ranks in ranks_on.items():
            node = self.nodes[host].node
            job = job_folder.JobIdentity(host, job_id, 0, user, os.getuid(), os.getgid())
            folder = job_folder.begin(node, job)
            for rank in ranks:
                for dump in sample.glob(f"*_{rank}"):
                    shutil.copyfile(dump, folder / dump.name)
            if host == batch_host and (sample / "job.log").exists():
                work_dir = self.root / "work" / job_id
                work_dir.mkdir(parents=True, exist_ok=True)
                log = shutil.copy(sample / "job.log", work_dir)
                (folder / job_folder.LOG_LIST).write_text(f"0 {log}\n")
            kernel_lines = sample / f"dmesg-{host}.log"
            if kernel_lines.exists():
                with open(node.kernel_log, "ab") as kernel_log:
                    kernel_log.write(kernel_lines.read_bytes())
            record = job_folder.end(node, job)
            collect_ended(node, Spool(node.state_dir))
        assert record is not None
        ended = AttemptEnded(
            attempt=attempt_of(record), name=name, nodes=list(ranks_on), allows=allows
        )
        self.scheduler.ended.append(ended)

    def upload(self, *hosts: str) -> None:
        """Send these nodes' spools to the service, or every node's if none is named."""
        for host in hosts or self.nodes:
            send_all(self.nodes[host], Spool(self.nodes[host].node.state_dir))

    def _node(self, host: str) -> Settings:
        kernel_log = self.root / f"{host}.kernel"
        kernel_log.touch(mode=0o600)
        token = self._token("node", host)
        node = NodeSettings(self.root / host, kernel_log, token, host_root=self.root / host)
        return self.settings.model_copy(update={"node": node})

    def _token(self, role: str, name: str) -> Path:
        path = self.root / f"{name}.token"
        path.write_text(self.credentials.issue(Caller(role, "simulated", name)))
        return path
