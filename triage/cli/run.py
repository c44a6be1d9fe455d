"""`nccl-triage run`: run a job, and name its hang while that lasts."""

import enum
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from triage.model.watch_times import DEFAULT_WAIT_S, LONGEST_WAIT_S, SHORTEST_WAIT_S, WatchTimes

# What follows the command's name is the command's own, with or without `--`.
CONTEXT = {"allow_interspersed_args": False}


class OnHang(enum.StrEnum):
    REPORT = "report"
    END = "end"


def run(
    command: Annotated[
        list[str],
        typer.Argument(help="Such as: torchrun --nproc-per-node 8 train.py", metavar="COMMAND..."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="Where verdict.json and report.html go. Nodes must share it. "
            "[default: a new folder nccl-triage-ID]",
            metavar="DIR",
            file_okay=False,
            readable=False,
        ),
    ] = None,
    on_hang: Annotated[
        OnHang, typer.Option(help="Only report a hang, or also end the job once it is confirmed.")
    ] = OnHang.REPORT,
    wait: Annotated[
        float,
        typer.Option(
            help="For how long ranks may wait for one that does nothing.",
            metavar="SECONDS",
            min=SHORTEST_WAIT_S,
            max=LONGEST_WAIT_S,
        ),
    ] = DEFAULT_WAIT_S,
) -> None:
    """Run a job unchanged, and give a verdict while it hangs or once it fails. Needs no service."""
    from triage.run import out_folder
    from triage.run.plan import Plan, find_peers
    from triage.run.process.supervisor import Supervisor
    from triage.run.terminal import say

    if not command[0]:
        raise typer.BadParameter("its name is empty.", param_hint="'COMMAND'")
    peers = find_peers(os.environ)
    plan = Plan(
        command=command,
        out=(out or Path(f"nccl-triage-{peers.run_id}")).absolute(),
        out_is_new=out is None,
        scratch=_scratch_folder(),
        ends_a_hang=on_hang is OnHang.END,
        times=WatchTimes(wait),
        peers=peers,
        started_at=time.time(),
    )
    if os.path.basename(command[0]) == "srun":
        say("ranks on other nodes cannot be watched from here. Use `srun nccl-triage run -- ...`")
    out_folder.prepare(plan)
    end = Supervisor(plan).run()
    shutil.rmtree(plan.scratch, ignore_errors=True)
    end.pass_on()


def _scratch_folder() -> Path:
    try:
        return Path(tempfile.mkdtemp(prefix="nccl-triage-"))
    except OSError:  # The disk is full. The job runs all the same, and is told to be unwatched.
        return Path(os.devnull, "the temporary folder")
