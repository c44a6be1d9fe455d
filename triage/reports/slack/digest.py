"""The weekly digest for the admins' channel."""

from triage.model.stats import HostRank, Stats
from triage.reports.labels import CAUSES
from triage.reports.slack.message import Message, build, link
from triage.reports.stats import words
from triage.util.text import printable


def digest_message(stats: Stats, url: str) -> Message:
    causes = [f"{CAUSES[cause]} {each.incidents:,}" for cause, each in stats.by_cause.items()]
    sides = [f"{words.SIDES[side]} {each.incidents:,}" for side, each in stats.by_blame.items()]
    users = [f"{printable(rank.user, 60)} {rank.incidents:,}" for rank in stats.users.rows]
    sites = [
        f"{printable(rank.call_site, 80)} {rank.incidents:,}" for rank in stats.call_sites.rows
    ]
    lists = {
        "Causes": causes,
        "Code or machine": sides,
        "Hosts blamed most": [_host(rank) for rank in stats.hosts.rows],
        "Users": users,
        "Call sites": sites,
    }
    lines = words.summary_lines(stats)
    lines += [f"{name}: {', '.join(items)}." for name, items in lists.items() if items]
    if doubts := words.doubts(stats):
        lines.append(" ".join(doubts.values()))
    title = f"Hung jobs from {stats.since} to {stats.until}"
    return build(title, lines, link(url, "Overview"), dedup_key=title)


def _host(rank: HostRank) -> str:
    of_jobs = f" of {words.counted(rank.jobs, 'job')}" if rank.jobs else ""
    return f"{rank.host} {rank.incidents:,}{of_jobs}"
