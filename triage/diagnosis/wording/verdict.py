"""Put the Verdict together. The first finding leads, and the others add their ranks and hosts."""

from collections.abc import Iterator, Sequence

from triage.diagnosis.causes import hardware_fault
from triage.diagnosis.finding import NOBODY, Finding, Ranks
from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.wording import advice, no_hang, phrases
from triage.diagnosis.wording.account import Account, quote, quote_of_host, seen
from triage.diagnosis.wording.describe import describe
from triage.diagnosis.wording.gaps import list_gaps
from triage.diagnosis.wording.views.details import details
from triage.model import verdict as public
from triage.model.verdict import Observation, Verdict

_OTHER_FINDINGS_TOLD = 3


def write_verdict(case: Case, findings: Sequence[Finding]) -> Verdict:
    if findings:
        lead, account = findings[0], _joint_account(case, findings)
    else:
        lead = Finding(cause="none", confidence=no_hang.confidence(case))
        account = no_hang.describe(case)
    culprits = NOBODY.union(*(finding.culprits for finding in findings))
    candidates = NOBODY if culprits else NOBODY.union(*(f.candidates for f in findings))
    evidence = list(account.evidence)
    if findings:
        evidence += _first_failure(case, account)
        evidence += _on_hosts(case, culprits)
    evidence += _stragglers(case)
    blame, next_step = advice.meaning(lead)
    hosts, pods = case.placement.hosts, case.placement.pods
    return Verdict(
        cause=lead.cause,
        confidence=lead.confidence,
        blame=blame,
        summary=phrases.sentence(account.summary),
        culprit_ranks=sorted(culprits),
        culprit_hosts=sorted({hosts[rank] for rank in culprits if rank in hosts}),
        culprit_pods=sorted({pods[rank] for rank in culprits if rank in pods}),
        candidate_ranks=sorted(candidates),
        straggler_ranks=[straggler.op.rank for straggler in case.stragglers],
        suspect_hosts=sorted({host for finding in findings for host in finding.suspect_hosts}),
        next_step=next_step,
        evidence=list(dict.fromkeys(evidence)),
        gaps=list_gaps(case),
        advice=advice.advise(case, lead, account),
        details=details(case, findings, culprits, candidates, account.stacks),
        findings=[_for_programs(finding) for finding in findings],
    )


def _joint_account(case: Case, findings: Sequence[Finding]) -> Account:
    lead, others = findings[0], findings[1:]
    account = describe(case, lead)
    summary, evidence, stacks = account.summary, list(account.evidence), list(account.stacks)
    for finding in others[:_OTHER_FINDINGS_TOLD]:
        also = describe(case, finding)
        evidence += [seen(f"also: {also.summary}"), *also.evidence[:2]]
        stacks += also.stacks
    if more := NOBODY.union(*(finding.culprits for finding in others)) - lead.culprits:
        summary += f"; {phrases.who(case, more)} also held the job up"
    return Account(summary, evidence, stacks, account.fix)


def _first_failure(case: Case, account: Account) -> Iterator[Observation]:
    line = case.logs.first_failure
    if line and all(quote(line) != observation for observation in account.evidence):
        yield quote(line)


def _on_hosts(case: Case, culprits: Ranks) -> list[Observation]:
    """Quote what else the hosts show that may bear on the failure."""
    faults = hardware_fault.host_faults(case, hung=True)
    quotes = [quote_of_host(host, fault) for host, fault in list(faults.items())[:8]]
    quotes += [quote(event) for event in case.scheduler["node_lost"][:5]]
    lesser: list[Observation] = []
    if culprits:
        for host in sorted(filter(None, case.placement.hosts_of(culprits))):
            events = case.evidence.kernel.get(host, [])
            lesser += [quote(event) for event in events if event.kind == "application"]
    else:
        for host, checks in case.evidence.checks.items():
            lesser += [quote_of_host(host, c) for c in checks if c.status in ("warn", "fail")]
    return quotes + lesser[:4]


def _stragglers(case: Case) -> Iterator[Observation]:
    for op, late_ms in case.stragglers[:5]:
        yield seen(
            f"in earlier steps {phrases.who(case, [op.rank])} was steadily last to reach "
            f"{phrases.call(op)}, by about {phrases.duration(late_ms)}",
            op,
        )


def _for_programs(finding: Finding) -> public.Finding:
    site = frames.call_site(finding.stack)
    return public.Finding(
        cause=finding.cause,
        confidence=finding.confidence,
        ranks=sorted(finding.culprits),
        hosts=sorted(finding.suspect_hosts),
        operation=finding.operation or None,
        call_site=phrases.source_line(site) if site else None,
        died_silently=finding.died_silently,
    )
