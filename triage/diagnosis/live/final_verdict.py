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
    if live.cause in BUGS:
        return False  # These calls could not have finished, whatever happened afterwards.
    if post_mortem.cause == "hardware_fault":
        return True
    if post_mortem.cause == "network_fault" and post_mortem.blame == "machine":
        return True  # A link is known to have failed. Otherwise the network is only a guess.
    if post_mortem.cause == "rank_died":
        return _death_explains(post_mortem, live)
    # It may name a rank, or know an error message, where the snapshots left the cause open.
    says_more = bool(post_mortem.culprit_ranks) or post_mortem.cause == "misconfiguration"
    return says_more and not live.culprit_ranks


def _death_explains(post_mortem: Verdict, live: Verdict) -> bool:
    """Return whether the ranks had died before the alarm, and not as the job was ended."""
    dead = set(post_mortem.culprit_ranks)
    if live.cause == "rank_died":
        return not dead.isdisjoint(live.culprit_ranks)
    if live.culprit_ranks:
        return False  # Those were seen alive, and holding the job up.
    lost_a_node = post_mortem.blame == "machine"
    return lost_a_node or (live.cause == "undetermined" and _were_awaited(dead, live))


def _were_awaited(ranks: set[int], live: Verdict) -> bool:
    """Return whether the snapshots had narrowed the cause down to a set with some of these."""
    is_narrowed = len(live.candidate_ranks) < live.details.world_size
    return is_narrowed and not ranks.isdisjoint(live.candidate_ranks)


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
