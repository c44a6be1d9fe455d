"""`python -m benchmarks [NAME...]` prints the table in docs/performance.md."""

import compileall
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks import agent, analyze, busy, cluster, healing, history, large_jobs, quiet_fleet
from benchmarks.live import alarms, overhead

PARTS = [
    analyze.dumps,
    analyze.whole_dumps,
    analyze.against_torchfrtrace,
    analyze.more_dumps,
    cluster.hooks,
    agent.idle_agent,
    agent.fault_to_drain,
    large_jobs.service,
    large_jobs.largest_job,
    quiet_fleet.quiet_fleet,
    busy.healthy_jobs,
    history.history_on_sqlite,
    history.history_on_postgres,
    analyze.log,
    analyze.many_ranks_log,
    analyze.start_up,
    overhead.step_time,
    alarms.hangs,
    alarms.pauses,
    healing.requeue_on_slurm,
    healing.requeue_on_kubernetes,
]

for package in ("triage", "slurm_plugin", "k8s_operator"):  # as pip does, except for a checkout
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
print("| work | measured | beside its baseline | target | met |\n|-|-|-|-|-|")
for part in PARTS:
    if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            for row in part(Path(scratch)):
                print("|", " | ".join([*row[:4], "yes" if row.met else "**no**"]), "|", flush=True)
