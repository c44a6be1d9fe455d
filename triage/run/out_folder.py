"""Make the out folder ready for a run, and remove what a run has left empty."""

import contextlib
import shutil

from triage.run.plan import Plan
from triage.run.terminal import say

VERDICT = "verdict.json"
REPORT = "report.html"


def prepare(plan: Plan) -> None:
    """Set an earlier run's verdict aside. No peer can have one yet, as its ranks wait for ours."""
    for name in (VERDICT, REPORT):
        with contextlib.suppress(OSError):
            (plan.out / name).replace(plan.out / f"earlier-{name}")
    shutil.rmtree(plan.live_folder, ignore_errors=True)
    shutil.rmtree(plan.own_evidence_folder, ignore_errors=True)
    try:
        plan.own_evidence_folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        say(f"cannot write in {plan.out} ({error.strerror}), so a verdict will only be printed")


def remove_if_empty(plan: Plan, out_too: bool) -> None:
    folders = [plan.own_evidence_folder, plan.evidence_folder, plan.live_folder]
    if out_too:
        folders.append(plan.out)
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
