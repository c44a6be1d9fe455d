"""Which host ran each rank, and which host a name in a log stands for."""

from collections.abc import Collection

from triage.model.evidence import Evidence
from triage.model.facts.log import LogLine


class Placement:
    """A rank that left nothing behind is placed only if the job's layout is plain."""

    def __init__(self, evidence: Evidence, lines: list[LogLine], world_size: int) -> None:
        self.pods = _place_in_pods(evidence, lines, world_size)
        self.hosts = _place_on_hosts(evidence, lines, world_size, self.pods)
        # NCCL cuts a host name at its first dot, and names a peer by its address.
        known = [*self.hosts.values(), *evidence.nodes, *evidence.kernel]
        self._aliases = {host.partition(".")[0]: host for host in reversed(known)}
        for line in lines:
            if line.kind == "identity" and line.peer and line.host:
                self._aliases[line.peer] = self.host_named(line.host) or line.host

    def host_named(self, name: str) -> str | None:
        """Return the host behind a name or an address, or None for an address that is unknown."""
        is_address = ":" in name or name.replace(".", "").isdigit()
        short = name if is_address else name.partition(".")[0]
        return self._aliases.get(short, None if is_address else name)

    def host_of(self, line: LogLine) -> str | None:
        placed = None if line.rank is None else self.hosts.get(line.rank)
        return placed or (self.host_named(line.host) if line.host else None)

    def hosts_of(self, ranks: Collection[int]) -> set[str | None]:
        """Return the ranks' hosts, with None among them if some rank's is not known."""
        return {self.hosts.get(rank) for rank in ranks}

    def ranks_on(self, hosts: Collection[str | None]) -> frozenset[int]:
        return frozenset(rank for rank, host in self.hosts.items() if host in hosts)


def _place_in_pods(evidence: Evidence, lines: list[LogLine], world_size: int) -> dict[int, str]:
    known = {line.rank: line.pod for line in lines if line.rank is not None and line.pod}
    known |= {stack.rank: stack.pod for stack in evidence.stacks if stack.pod}
    known |= {dump.rank: dump.pod for dump in evidence.dumps if dump.pod}
    known = {rank: pod for rank, pod in known.items() if rank < world_size}
    return _equal_blocks(known, list(evidence.pods), world_size) | known


def _place_on_hosts(
    evidence: Evidence, lines: list[LogLine], world_size: int, pods: dict[int, str]
) -> dict[int, str]:
    # A launcher that meets the others on the loopback address calls every host "localhost".
    named = {
        line.rank: line.host
        for line in lines
        if line.rank is not None and line.host and not (evidence.hosts and line.host == "localhost")
    }
    known = {rank: host for rank, host in (named | evidence.hosts).items() if rank < world_size}
    if evidence.pods:  # It is the pods that get equal shares, and a node may have several.
        by_pod = {rank: evidence.pods[pod] for rank, pod in pods.items() if pod in evidence.pods}
        return by_pod | known
    hosts = set(known.values())
    if not evidence.nodes and len(hosts) == 1 and 2 * len(known) > world_size:
        # Hosts get equal shares, so one that has over half of the ranks has them all.
        return dict.fromkeys(range(world_size), hosts.pop())
    return _equal_blocks(evidence.hosts, evidence.nodes, world_size) | known


def _equal_blocks(known: dict[int, str], nodes: list[str], world_size: int) -> dict[int, str]:
    """Give each node an equal run of ranks, as launchers do, unless a known rank is elsewhere."""
    if not known or not nodes or not world_size or world_size % len(nodes):
        return {}
    size = world_size // len(nodes)
    pairs = {(rank // size, host) for rank, host in known.items() if rank < world_size}
    host_of = dict(pairs)
    if not len(pairs) == len(host_of) == len(set(host_of.values())):
        return {}
    spare = sorted(set(nodes) - set(host_of.values()))
    if len(host_of) > 1 and all(nodes[block] == host for block, host in host_of.items()):
        host_of = dict(enumerate(nodes))
    elif len(spare) == 1 and len(host_of) == len(nodes) - 1:
        host_of = dict.fromkeys(range(len(nodes)), spare[0]) | host_of
    return {rank: host_of[rank // size] for rank in range(world_size) if rank // size in host_of}
