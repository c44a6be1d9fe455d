"""`nccl-triage demo`: run triage/demo, and print what came of it."""

import contextlib
import sys
from typing import TYPE_CHECKING

from triage.cli.output import AsJson, print_json, show

if TYPE_CHECKING:
    from triage.demo.run import Result


def demo(as_json: AsJson = False) -> None:
    """Replay recorded hangs on a simulated cluster. In a terminal, then serve the review page."""
    from triage.demo.run import run_demo

    with run_demo() as result:
        if as_json:
            print_json(
                {
                    "simulated": True,
                    "incidents": result.incidents,
                    "actions": result.actions,
                    "burn_ins": result.burn_ins,
                    "quarantined": result.drained,
                    "messages": result.messages,
                    "stats": result.stats,
                }
            )
            return
        _show(result)
        if sys.stdin.isatty() and sys.stdout.isatty():
            with contextlib.suppress(KeyboardInterrupt):
                print(f"The review page: {result.review_url}")
                print(f"The overview:    {result.review_url}/overview")
                print(f"Sign in with:    {result.admin_token}")
                print(f"For the commands: export {result.admin_variables}")
                print("Ctrl-C ends the demo.", flush=True)
                result.controller.run()


def _show(result: "Result") -> None:
    import html

    from rich.padding import Padding
    from rich.rule import Rule

    from triage.reports.labels import burn_in_line
    from triage.reports.stats import terminal as stats
    from triage.reports.tables import job_action_table, quarantine_table
    from triage.reports.terminal import plain, render

    show(
        "SIMULATED CLUSTER. The dumps and logs are from real torch jobs on Gloo, with injected "
        "faults. The hosts, the kernel log, the running job's stacks, the scheduler, the burn-ins "
        "and Slack are simulated. The collector, the service and the policy are the real ones."
    )
    for incident in result.incidents:
        title = plain(f"Job {incident.job_id} ({incident.job_name})")
        show(" ", Rule(title), render(incident.verdict))
    allowed = "All three jobs allow a requeue. A mismatch would only come back, so it gets none."
    show(" ", Rule("Actions on jobs"), allowed, job_action_table(result.actions))
    show(" ", Rule("Burn-ins, before and after a repair"))
    show(*(plain(burn_in_line(burn_in)) for burn_in in result.burn_ins))
    show(" ", Rule("Quarantine list"), quarantine_table(result.quarantines))
    show(" ", Rule("Slack messages (simulated: nothing was sent)"))
    for message in result.messages:
        lines = html.unescape(message.text).splitlines()
        show(plain(f"To {message.to}:", "bold"))
        show(*(Padding(plain(line), (0, 0, 0, 2)) for line in lines), " ")
    show(
        Rule("A month of a larger cluster (simulated: made-up incidents)"),
        stats.render(result.stats),
    )
