"""Run Slurm's own commands, and change its nodes and jobs through them."""

import os
import re
import subprocess

from triage.model.scheduler import NodeState
from triage.util.errors import TriageError
from triage.util.text import printable

TIME_LIMIT_S = 20


class Scontrol:
    def nodes(self) -> list[NodeState]:
        return parse_nodes(scontrol("--all", "show", "nodes"))

    def set_state(self, host: str, state: str, reason: str = "") -> None:
        arguments = [f"NodeName={host}", f"State={state}"]
        if reason:
            arguments.append(f"Reason={reason}")
        scontrol("update", *arguments)

    def allow_requeue(self, job: str) -> None:
        scontrol("update", f"JobId={job}", "Requeue=1")

    def requeue_running(self, job: str) -> None:
        """Requeue a job and hold it. `Incomplete` spares one that has just been cancelled."""
        scontrol("requeuehold", "Incomplete", job)

    def requeue_ended(self, job: str) -> None:
        scontrol("requeuehold", job)

    def exclude(self, job: str, hosts: str) -> None:
        """Replace a pending job's excluded nodes."""
        scontrol("update", f"JobId={job}", f"ExcNodeList={hosts}")

    def release_job(self, job: str) -> None:
        scontrol("release", job)

    def cancel_job(self, job: str) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith("SCANCEL_")}
        _run("scancel", job, env=env)


def node_state(
    name: str, state: str, reason: str, partitions: list[str], gpus: int = 0
) -> NodeState:
    """Interpret a state such as `IDLE+DRAIN`. A node that only saves power is in service."""
    without_power_saving = re.sub(r"POWER\w*_DOWN", "", state)
    in_service = not re.search("DRAIN|DOWN|FAIL", without_power_saving)
    # A node that is being started for its job, or has just crashed, cannot run it.
    is_up = not re.search(r"POWER|NOT_RESPONDING|REBOOT_ISSUED|\*", state)
    return NodeState(
        name=name,
        in_service=in_service,
        reason=printable(reason, 300),
        partitions=partitions,
        has_jobs=is_up and bool(re.search("ALLOC|MIXED", state)),
        gpus=gpus or None,
    )


def node_records(shown: str) -> dict[str, str]:
    """Split the output of `scontrol show nodes` by node."""
    records = re.split(r"^NodeName=", shown, flags=re.MULTILINE)[1:]
    return {record.split()[0]: record for record in records}


def parse_nodes(shown: str) -> list[NodeState]:
    """Parse the output of `scontrol show nodes`."""
    nodes = []
    for name, record in node_records(shown).items():
        state = re.search(r"^ +State=(\S+)", record, re.MULTILINE)
        reason = re.search(r"^ +Reason=(.*?)(?: \[[^\[\]]*\])?$", record, re.MULTILINE)
        partitions = re.search(r"^ +Partitions=(\S+)", record, re.MULTILINE)
        gres = re.search(r"^ +Gres=(\S+)", record, re.MULTILINE)
        nodes.append(
            node_state(
                name,
                state[1] if state else "DOWN",
                reason[1] if reason else "",
                partitions[1].split(",") if partitions else [],
                _count_gpus(gres[1]) if gres else 0,
            )
        )
    return nodes


def _count_gpus(gres: str) -> int:
    """Count the GPUs in a node's resources, such as `gpu:h100:8(S:0-1),shard:64`."""
    resources = re.sub(r"\([^)]*\)", "", gres).split(",")
    counts = (name.rpartition(":")[2] for name in resources if name.partition(":")[0] == "gpu")
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


def scontrol(*arguments: str, user: str | None = None) -> str:
    """Run scontrol, optionally as another user, and return what it prints."""
    return _run("scontrol", *arguments, user=user)


def squeue(*arguments: str) -> str:
    """List jobs of every partition, with no header, and with times in seconds since 1970."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    env["SLURM_TIME_FORMAT"] = "%s"
    return _run("squeue", "--all", "--noheader", *arguments, env=env)


def _run(
    program: str, *arguments: str, user: str | None = None, env: dict[str, str] | None = None
) -> str:
    try:
        done = subprocess.run(
            [program, *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT_S,
            user=user,
            env=env,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TriageError(f"{program} did not answer: {error}") from error
    if done.returncode:
        said = printable((done.stderr or done.stdout).strip(), 300)
        raise TriageError(f"{program} failed: {said}")
    return done.stdout
