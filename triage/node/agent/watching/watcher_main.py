"""The process that watches one job for the agent. orders.py says how the two talk.

It starts as root, and becomes the job's user before it touches anything of the job's.
"""

import os
import select
import sys
from functools import partial
from pathlib import Path

from triage.model.facts.gap import Gap
from triage.model.snapshot import Snapshot
from triage.model.watch_times import WatchTimes
from triage.node.agent.timeout_stacks import signs
from triage.node.agent.timeout_stacks.stack_files import Sign, StackFiles
from triage.node.agent.watching import privileges
from triage.node.agent.watching.orders import DUMP_SEEN, MAX_SNAPSHOT_BYTES, TIMEOUT_SEEN, Orders
from triage.node.watch.watcher import Watcher
from triage.node.watch.world import Place
from triage.node.watch.yama import yama_scope

_INTERVAL_S = 1.0
_YAMA_SCOPES_THAT_NEED_PTRACE = (1, 2)  # With 3, nobody may read another process.


def main() -> None:
    # It is unbuffered, so that `select` sees the lines that follow.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as from_agent:
        orders = Orders.model_validate_json(from_agent.readline())
    job = orders.job
    yama_demands_it = yama_scope() in _YAMA_SCOPES_THAT_NEED_PTRACE
    if job.pulse_folder and job.pulse_folder_is_out_of_reach:
        orders.job = job.model_copy(update={"pulse_folder": _entered(job.pulse_folder)})
    privileges.give_way_to_the_job()
    privileges.become(job.user, with_ptrace=job.needs_ptrace or yama_demands_it)
    _watch(orders)


def _entered(folder: Path) -> Path:
    """Make it the working folder, and return a path to it that any user can follow."""
    handle = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    os.fchdir(handle)
    os.close(handle)
    return Path("/proc/self/cwd")


def _watch(orders: Orders) -> None:
    job = orders.job
    is_of_job = partial(job.processes.include, uid=job.user.uid)
    watcher = stack_files = dumps = None
    timeout_pipes = [sys.stdin.fileno()]
    if job.pulse_folder:
        place = Place(job.node, job.pod)
        watcher = Watcher(job.pulse_folder, place, WatchTimes(orders.wait_s), is_of_job)
    if job.stack_folder:
        stack_files = StackFiles(job.stack_folder, job.node, is_of_job)
    if job.stack_folder and job.stack_folder_has_steps:
        dumps = signs.Dumps(job.stack_folder)
        timeout_pipes.append(signs.follow_logs(job.stack_folder, job.log_script, is_of_job))
    while True:
        for snapshot in watcher.step() if watcher else []:
            sys.stdout.buffer.write(within_limit(snapshot) + b"\n")
            sys.stdout.buffer.flush()
        news = _listen_to(timeout_pipes, watcher.interval_s if watcher else _INTERVAL_S)
        has_dumped = (dumps and dumps.has_a_new_one()) or DUMP_SEEN in news
        sign: Sign | None = "dump" if has_dumped else None
        if stack_files:
            stack_files.step("timeout" if TIMEOUT_SEEN in news else sign)


def _listen_to(pipes: list[int], seconds: float) -> bytes:
    """Pause, and return what the pipes told. Exits if one's writer has gone."""
    news = [os.read(pipe, 4096) for pipe in select.select(pipes, [], [], seconds)[0]]
    if not all(news):
        sys.exit(0)
    return b"".join(news)


def within_limit(snapshot: Snapshot) -> bytes:
    """Return the snapshot as JSON. If it is too large, leave out the least useful parts first."""
    why = f"left out, to keep the snapshot under the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB"
    main_threads = [
        stack.model_copy(update={"threads": stack.threads[:1], "children": stack.children[:1]})
        for stack in snapshot.stacks
    ]
    cuts: dict[str, dict[str, object]] = {
        "the stacks of other threads": {"stacks": main_threads},
        "the dumps": {"dumps": []},
        "the stacks": {"stacks": []},
    }
    line = snapshot.model_dump_json().encode()
    for what, cut in cuts.items():
        if len(line) < MAX_SNAPSHOT_BYTES:
            break
        gaps = [*snapshot.gaps, Gap(what=f"{what} on {snapshot.node}", why=why)]
        snapshot = snapshot.model_copy(update={**cut, "gaps": gaps})
        line = snapshot.model_dump_json().encode()
    return line


if __name__ == "__main__":
    main()
