"""Give the verdict on an ended attempt, which may have raised an alarm while it ran.

`analyze` calls this, so that an incident's download gets the verdict that the service gave it.
"""

from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.live.final_verdict import final_verdict
from triage.model.evidence import Evidence
from triage.model.verdict import Verdict


def conclude(evidence: Evidence) -> Verdict:
    """Diagnose what the job left, and weigh that against the alarm in which it ended, if any."""
    if evidence.alarm is None:
        return diagnose(evidence)
    post_mortem = diagnose(evidence) if evidence.is_notable else None
    return final_verdict(evidence.alarm, post_mortem)
