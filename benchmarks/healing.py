"""How long a real torch job hangs before it is requeued, on the test clusters, with default times.

These need root, as the clusters' tests do.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Row, duration
from tests.k8s.site import running_site
from tests.slurm.agents import configured, watching
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import ALLOWS_REQUEUE, checkpointed
from tests.support.waiting import eventually
from triage.model.watch_times import DEFAULT_WAIT_S

TARGET_S = 120
_LIMIT_S = 400
_SHORT_TIMES = ("report_deadline_s = 20\n", "node_poll_s = 1\n", "heartbeat_s = 2\n")


def requeue_on_slurm(_: Path) -> Iterator[Row]:
    with running_cluster(agents=True) as cluster:
        settings = cluster.root / "config.toml"
        for line in _SHORT_TIMES:
            settings.write_text(settings.read_text().replace(line, ""))
        # The tests shorten cred_expire, which is Slurm's delay after a requeue.
        cluster.reconfigure([f"AuthInfo=socket={cluster.root}/munge/sock"])
        healing = configured(cluster, "healing.enabled = true\n")
        with healing, watching(cluster, ["n1", "n2"], DEFAULT_WAIT_S):
            job = cluster.submit(checkpointed(cluster, "job"), "-w", "n[1-2]", ALLOWS_REQUEUE)
            stopped_at = _when(lambda: cluster.job_field(job, "RestartCnt") == "1")
            let_go_at = _when(lambda: cluster.job_field(job, "PriorityLong") != "0")
            started_at = _when(lambda: cluster.job_state(job) not in ("COMPLETING", "PENDING"))
            cluster.wait_for_end(job)
            assert "starting at step 5" in (cluster.work / f"slurm-{job}.out").read_text()
            assert cluster.job_state(job) == "COMPLETED"
            yield _row("Slurm", cluster.work / "job", stopped_at, let_go_at, started_at)


def requeue_on_kubernetes(_: Path) -> Iterator[Row]:
    with running_site() as site:
        on = ("--set=settings.watch_jobs=true", "--set=settings.healing.enabled=true")
        site.install(*on, "--set=settings.controller.node_poll_s=15")  # As the chart has it.
        folder = site.checkpointed_job(site.namespace("team"), allows="requeue")

        def is_suspended() -> bool:
            return site.get("job", "train", "--namespace=team")["spec"]["suspend"]

        stopped_at = _when(is_suspended)
        let_go_at = _when(lambda: not is_suspended())
        started_at = _when(lambda: site.phases("team") == ["Running"] * 2)
        eventually(lambda: site.phases("team") == ["Succeeded"] * 2)
        printed = site.kubectl("logs", "--namespace=team", min(site.pods("team")))
        assert "starting at step 5" in printed
        yield _row("Kubernetes", folder, stopped_at, let_go_at, started_at)


def _when(has_happened) -> float:
    """The scheduler is asked seldom, since asking takes the job's cores."""
    eventually(lambda: time.sleep(0.4) or has_happened(), _LIMIT_S)
    return time.time()


def _row(
    scheduler: str, folder: Path, stopped_at: float, let_go_at: float, started_at: float
) -> Row:
    hung_at = float((folder / "hung").read_text())
    seconds = let_go_at - hung_at
    return Row(
        f"from a hang until its job is requeued and free to start, on {scheduler}",
        f"{duration(seconds)}; it is stopped after {duration(stopped_at - hung_at)}",
        f"{scheduler} then takes {duration(started_at - let_go_at)} to start it",
        f"at most {TARGET_S} s",
        seconds <= TARGET_S,
    )
