"""Work out what counts against a host, from its own report and from a job's verdict.

The service stores the events that these functions return, and rules.py decides on them.
"""

import hashlib
from collections.abc import Collection, Iterator

from triage.model.facts.host import LINK_DOWN, KernelEvent
from triage.model.node_report import HostFacts
from triage.model.policy import AttemptRef, HostEvent, HostEventKind
from triage.model.verdict import Verdict
from triage.util.text import printable

LINK_FLAP = "link flap"
_MACHINE_CAUSES = ("gpu_hang", "network_fault", "hardware_fault")
# The causes that may lie outside the job's own code and configuration.
_OUTSIDE_CAUSES = (*_MACHINE_CAUSES, "rank_stalled", "rank_died", "undetermined")


def from_host(host: str, facts: HostFacts, attempt: AttemptRef, now: float) -> list[HostEvent]:
    """Return the events in a host's own kernel log and checks.

    Only this function makes events of the kind `fault`, so nothing that a job writes can be one.
    """

    def event(kind: HostEventKind, code: str, text: str, fingerprint: str = "") -> HostEvent:
        code, text = printable(code, 60), printable(text, 400)
        return HostEvent(host, kind, "host", code, text, attempt, now, fingerprint)

    events = []
    for fault in facts.faults:
        fingerprint = fault_fingerprint(facts.boot_id, fault)
        events.append(event("fault", fault.code, fault.text, fingerprint))
    for check in facts.checks:
        if check.shows_hardware_fault:
            # A busy host can make a tool slow, so passing our own time limit proves nothing.
            kind: HostEventKind = "suspect" if check.timed_out else "fault"
            fingerprint = _fingerprint(facts.boot_id, "", check.detail)
            events.append(event(kind, f"failed check {check.name}", check.detail, fingerprint))
    flaps = [record.text for record in facts.kernel if record.code == LINK_DOWN]
    flaps += [check.detail for check in facts.checks if check.shows_network_fault]
    if flaps:  # However often the links flapped during one job, that is one strike.
        events.append(event("strike", LINK_FLAP, flaps[0]))
    return events


def from_verdict(
    verdict: Verdict,
    attempt: AttemptRef,
    nodes: Collection[str],
    faulty_hosts: Collection[str],
    now: float,
) -> Iterator[HostEvent]:
    """Yield the stalls, suspicions and strikes that a verdict holds against the job's hosts.

    A log can name any host, so only the job's own `nodes` count. The `faulty_hosts` reported a
    fault of their own, which was judged when it arrived, so they do not also become suspects.
    """

    def event(host: str, kind: HostEventKind) -> HostEvent:
        summary = printable(verdict.summary, 400)
        return HostEvent(host, kind, "job", verdict.cause, summary, attempt, now)

    if verdict.cause not in _OUTSIDE_CAUSES or verdict.confidence == "low":
        return
    if verdict.cause == "rank_stalled":
        if len(verdict.culprit_hosts) == 1 and verdict.culprit_hosts[0] in nodes:
            yield event(verdict.culprit_hosts[0], "stall")
        return
    if verdict.blame == "code":
        return
    for host in verdict.suspect_hosts:
        if host in nodes and host not in faulty_hosts:
            yield event(host, "suspect")
    blamed = _blamed_hosts(verdict)
    died_silently = any(finding.died_silently for finding in verdict.findings)
    earns_a_strike = verdict.cause in _MACHINE_CAUSES or died_silently
    if earns_a_strike and len(blamed) == 1 and blamed[0] in nodes:
        yield event(blamed[0], "strike")


def may_be_shared(verdict: Verdict, faulty_hosts: Collection[str]) -> bool:
    """Return whether something that many jobs use, such as storage, could have caused the hang."""
    on_faulty_host = any(host in faulty_hosts for host in verdict.suspect_hosts)
    if verdict.cause == "hardware_fault" and on_faulty_host:
        return False
    return verdict.cause in _OUTSIDE_CAUSES and verdict.next_step != "fix_first"


def fault_fingerprint(boot_id: str, fault: KernelEvent) -> str:
    """Identify a line of the kernel log, whether the agent or a job's report sends it."""
    return _fingerprint(boot_id, str(fault.position), fault.text)


def _blamed_hosts(verdict: Verdict) -> list[str]:
    """Return the hosts that the verdict points at most directly."""
    if verdict.cause == "hardware_fault" and verdict.suspect_hosts:
        return verdict.suspect_hosts
    return verdict.culprit_hosts or verdict.suspect_hosts


def _fingerprint(boot_id: str, position: str, text: str) -> str:
    """Identify a fault, so that it is judged once. These are stored, so the recipe is fixed."""
    return hashlib.sha256(f"{boot_id} {position} {text}".encode()).hexdigest()[:16]
