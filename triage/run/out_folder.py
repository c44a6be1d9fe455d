"""Make the out folder ready for a run, and remove what a run has left empty."""

import contextlib
import shutil

from triage.run.plan import Plan
from triage.run.terminal import say

VERDICT = "verdict.json"
REPORT = "report.html"
# A peer makes one of these in the evidence folder before it gives the last verdict.
CLAIM_ON_PART = ".early"
CLAIM_ON_WHOLE = ".whole"


def prepare(plan: Plan) -> None:
    """Set an earlier run's verdict aside. No peer can have one yet, as its ranks wait for ours."""
    for name in (VERDICT, REPORT):
        with contextlib.suppress(OSError):
            (plan.out / name).replace(plan.out / f"earlier-{name}")
    for claim in (CLAIM_ON_PART, CLAIM_ON_WHOLE):  # A script that retries has the same run id.
        with contextlib.suppress(OSError):
            (plan.evidence_folder / claim).unlink()
    shutil.rmtree(plan.live_folder, ignore_errors=True)
    shutil.rmtree(plan.own_evidence_folder, ignore_errors=True)
    try:
        plan.own_evidence_folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        say(f"cannot write in {plan.out} ({error.strerror}), so a verdict will only be printed")


def remove_if_empty(plan: Plan) -> None:
    folders = [plan.own_evidence_folder, plan.evidence_folder, plan.live_folder]
    if plan.out_is_new:
        folders.append(plan.out)
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
