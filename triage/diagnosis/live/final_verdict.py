"""Choose the verdict on a job that ended after an alarm, without having resumed.

There are two accounts of it. The live one was made while the job hung. The post-mortem was made of
what the job left as it was cancelled or timed out, which kills ranks in any order and breaks their
connections. So the live one leads, unless the post-mortem knows what no snapshot can show.
"""

from triage.model.verdict import BUGS, Observation, Verdict
from triage.util.ranges import fold_hosts


def final_verdict(live: Verdict, post_mortem: Verdict | None) -> Verdict:
    """Return the verdict to keep. Its state is `ended`."""
    if post_mortem is None or post_mortem.cause == "none":
        final = live
    elif _explains(post_mortem, live):
        final = _with_live_account(post_mortem, live)
    else:
        final = _with_hosts_faults(live, post_mortem)
    return final.model_copy(update={"state": "ended"})


def _explains(post_mortem: Verdict, live: Verdict) -> bool:
    """Return whether the post-mortem gives the reason for what the snapshots showed."""
    if post_mortem.cause == "rank_died":
        return _death_explains(post_mortem, live)
    if live.cause in BUGS:
        return False  # These calls could not have finished, whatever happened afterwards.
    if post_mortem.cause == "hardware_fault":
        return _may_have_hit_the_culprits(post_mortem, live)
    if post_mortem.cause == "network_fault" and post_mortem.blame == "machine":
        return True  # A link is known to have failed. Otherwise the network is only a guess.
    # It may name a rank, or know an error message, where the snapshots left the cause open.
    says_more = bool(post_mortem.culprit_ranks) or post_mortem.cause == "misconfiguration"
    return says_more and live.cause in ("undetermined", "network_fault")


def _may_have_hit_the_culprits(fault: Verdict, live: Verdict) -> bool:
    if not fault.suspect_hosts or not live.culprit_hosts:
        return True
    return not set(fault.suspect_hosts).isdisjoint(live.culprit_hosts)


def _death_explains(death: Verdict, live: Verdict) -> bool:
    """Return whether the ranks' deaths began the hang, and did not come as the job was ended."""
    were_suspected = not set(death.culprit_ranks).isdisjoint(_suspects(live))
    if death.blame == "machine":  # The scheduler lost a node.
        return live.cause not in BUGS and (were_suspected or not live.culprit_ranks)
    if live.cause in ("rank_died", "undetermined"):
        return were_suspected
    # A rank that was seen alive may have raised already, and hung on its way out. But a kill with
    # no reason of its own is most likely the one that ended the job.
    raised = any(finding.call_site for finding in death.findings[:1])
    has_own_reason = death.confidence == "high" and (raised or death.blame == "code")
    return were_suspected and has_own_reason


def _suspects(live: Verdict) -> list[int]:
    """Return the ranks that the snapshots singled out, if they did."""
    is_narrowed = len(live.candidate_ranks) < live.details.world_size
    return live.culprit_ranks or (live.candidate_ranks if is_narrowed else [])


def _with_live_account(post_mortem: Verdict, live: Verdict) -> Verdict:
    earlier = Observation(text=f"While the job still ran: {live.summary}")
    return post_mortem.model_copy(update={"evidence": [*post_mortem.evidence, earlier]})


def _with_hosts_faults(live: Verdict, post_mortem: Verdict) -> Verdict:
    """Keep the faults of hosts that did not cause this hang. The policy must still see them."""
    faults = [finding for finding in post_mortem.findings if finding.hosts]
    if not faults:
        return live
    hosts = sorted({host for finding in faults for host in finding.hosts})
    also = Observation(text=f"Also, {fold_hosts(hosts)} had a fault by the time the job ended.")
    by_hosts = [seen for seen in post_mortem.evidence if seen.provenance == "host"]
    return live.model_copy(
        update={
            "suspect_hosts": hosts,
            "findings": live.findings + [f.model_copy(update={"ranks": []}) for f in faults],
            "evidence": [*live.evidence, also, *by_hosts],
        }
    )
