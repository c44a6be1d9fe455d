"""What `nccl-triage stats` prints."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from triage.model.stats import Losses, Ranking, Stats
from triage.reports.stats import words
from triage.reports.terminal import plain, table

_LOSSES = ["incidents", "GPU-h hung", "GPU-h restarting"]


def render(stats: Stats) -> RenderableType:
    where = f", in the cluster {stats.cluster}" if stats.cluster else ""
    parts: list[RenderableType] = [plain(f"{stats.since} to {stats.until} (UTC){where}", "bold")]
    parts += map(plain, words.summary_lines(stats))
    parts += (plain(line, "dim") for line in [words.LOWER_BOUND, *words.doubts(stats).values()])
    if stats.incidents:
        parts += [*_by_kind(stats), *_rankings(stats)]
    return Group(*parts)


def _by_kind(stats: Stats) -> list[RenderableType]:
    causes = [(cause, *_losses(losses)) for cause, losses in stats.by_cause.items()]
    sides = [(side, *_losses(losses)) for side, losses in stats.by_blame.items()]
    return [
        _section("By cause", ["cause", *_LOSSES], causes),
        _section("By code or machine", ["blame", *_LOSSES], sides),
    ]


def _rankings(stats: Stats) -> list[RenderableType]:
    several_clusters = len({rank.cluster for rank in stats.hosts.rows}) > 1
    hosts = [
        (
            f"{rank.host} ({rank.cluster})" if several_clusters else rank.host,
            f"{rank.incidents:,}",
            f"{rank.machine_incidents:,}",
            rank.users,
            f"{rank.jobs:,}" if rank.jobs else "unknown",
            words.share(rank),
            words.hours(rank.gpu_hours),
        )
        for rank in stats.hosts.rows
    ]
    users = [(rank.user, *_losses(rank), rank.code_incidents) for rank in stats.users.rows]
    sites = [(rank.call_site, *_losses(rank), rank.users) for rank in stats.call_sites.rows]
    host_headers = ["host", "blamed", "as a machine", "users", "jobs run", "share", "GPU-h"]
    return [
        _section(_title("Hosts", stats.hosts), host_headers, hosts),
        _section(_title("Users", stats.users), ["user", *_LOSSES, "in code"], users),
        _section(_title("Call sites", stats.call_sites), ["line", *_LOSSES, "users"], sites),
    ]


def _title(name: str, ranking: Ranking[Any]) -> str:
    return f"{name} ({len(ranking.rows):,} of {ranking.total:,})"


def _losses(losses: Losses) -> tuple[str, str, str]:
    hung, restart = words.hours(losses.hung_gpu_hours), words.hours(losses.restart_gpu_hours)
    return f"{losses.incidents:,}", hung, restart


def _section(title: str, headers: list[str], rows: Sequence[Sequence[object]]) -> RenderableType:
    return Group(Text(f"\n{title}", "bold"), table(headers, rows) if rows else Text("None."))
