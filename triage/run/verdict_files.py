"""Write a verdict to the out folder, and print it."""

import contextlib
import os

from pydantic import ValidationError

from triage.model.verdict import Verdict
from triage.reports.html import page
from triage.reports.terminal import as_text, render
from triage.run import terminal
from triage.run.out_folder import REPORT, VERDICT
from triage.run.plan import Plan
from triage.util.atomic_write import atomic_write
from triage.util.text import printable


def save(plan: Plan, verdict: Verdict) -> str:
    """Replace the report and the verdict, and return a line that says where they are."""
    umask = os.umask(0)
    os.umask(umask)
    try:
        # A program that waits for the verdict then finds the report too.
        for name, text in ((REPORT, page(verdict)), (VERDICT, verdict.model_dump_json(indent=2))):
            with atomic_write(plan.out / name, mode=0o666 & ~umask) as file:
                file.write(text.encode())
    except OSError as error:
        return printable(f"The verdict cannot be saved in {plan.out}: {error.strerror}.")
    return printable(f"The report is {plan.out / REPORT}")


def save_and_print(plan: Plan, verdict: Verdict, opening: str, closing: str = "") -> None:
    """The words come first, so that whoever sees the file finds them in the output too."""
    terminal.write(f"\nnccl-triage: {opening}\n\n{as_text(render(verdict))}\n\n")
    terminal.write(" ".join(filter(None, (closing, save(plan, verdict)))) + "\n\n")


def load(plan: Plan) -> Verdict | None:
    with contextlib.suppress(OSError, ValidationError):
        return Verdict.model_validate_json((plan.out / VERDICT).read_bytes())
    return None
