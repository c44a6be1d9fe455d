"""Sample a job's processes as their user, under a time limit."""

from collections.abc import Callable, Iterable

from triage.model.rank_samples import NodeSamples
from triage.node.agent.watching.privileges import become
from triage.node.inspection.sample_ranks import sample_ranks
from triage.node.watch import py_spy
from triage.node.watch.find_ranks import FoundRank, ranks_among
from triage.node.watch.process_facts import ProcessFacts, is_loader_worker, read_facts
from triage.node.watch.yama import yama_scope
from triage.util import sandbox
from triage.util.errors import TriageError
from triage.util.sandbox import Room, User

# Each part has a limit of its own. This one is for a read that blocks where none should.
EXTRA_TIME_S = 45
_ROOM = Room(memory=4 << 30)  # Of address space, of which py-spy maps much and uses little.

RankFilter = Callable[[list[FoundRank]], list[FoundRank]]


def sample_as(
    user: User | None, node: str, pids: Iterable[int], seconds: int, choose: RankFilter = list
) -> NodeSamples:
    """Sample the ranks among these processes, or if there are none, the Python processes.

    With no `user`, it is done as we are.
    """

    def task(_: None) -> bytes:
        if user:
            # Under Yama even the job's own user may not read it, so root lends that one right.
            become(user, with_ptrace=yama_scope() in (1, 2))
        processes = read_facts(pids)
        ranks = choose(ranks_among(processes))
        shown = ranks or choose(_plain_pythons(processes))
        if not shown:
            return NodeSamples(node=node, are_ranks=False).model_dump_json().encode()
        return sample_ranks(node, shown, seconds, bool(ranks)).model_dump_json().encode()

    py_spy.program()  # It is looked up now, since the user may not be able to list our packages.
    [(_, answer)] = sandbox.run_each(task, [None], seconds + EXTRA_TIME_S, room=_ROOM)
    if isinstance(answer, TriageError):
        raise answer
    return NodeSamples.model_validate_json(answer)


def _plain_pythons(processes: list[ProcessFacts]) -> list[FoundRank]:
    """Each is a world of its own, since it has no peers."""
    pids = [p.pid for p in processes if p.is_python and not is_loader_worker(p)]
    return [FoundRank(pid, number, world=str(pid)) for number, pid in enumerate(pids)]
