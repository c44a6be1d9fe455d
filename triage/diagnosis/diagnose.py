"""The entry point of the diagnosis. The package's own docstring describes its four steps."""

from triage.diagnosis import precedence
from triage.diagnosis.causes import common_bugs, hardware_fault
from triage.diagnosis.is_hung import is_hung
from triage.diagnosis.state.case import Case
from triage.diagnosis.wording.verdict import write_verdict
from triage.model.evidence import Evidence
from triage.model.verdict import Verdict


def diagnose(evidence: Evidence) -> Verdict:
    case = Case(evidence)
    return explain(case, is_hung(case))


def explain(case: Case, hung: bool) -> Verdict:
    """Find and word the causes. For a job that still runs, the judge has decided `hung`."""
    found = precedence.findings(case, hung)
    found = [common_bugs.add_reasons(case, finding) for finding in found]
    return write_verdict(case, hardware_fault.weigh(case, found))
