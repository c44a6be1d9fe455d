"""Everything that is known about one attempt of one job. This is the input of the diagnosis.

`analyze` gathers it from files, and the service from the attempt's node reports.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from triage.model.common_bug import CommonBug
from triage.model.facts.dump import RankDump
from triage.model.facts.gap import Gap
from triage.model.facts.host import Check, KernelEvent
from triage.model.facts.log import LogLine
from triage.model.facts.scheduler import SchedulerFacts
from triage.model.facts.stack import RankStack
from triage.model.known_issue import KnownIssue

UNKNOWN_HOST = ""  # A kernel log that was saved by hand may not say whose it is.


@dataclass
class Evidence:
    dumps: list[RankDump] = field(default_factory=list)
    stacks: list[RankStack] = field(default_factory=list)
    lines: list[LogLine] = field(default_factory=list)
    issues: list[KnownIssue] = field(default_factory=list)  # Those that some line matched.
    kernel: dict[str, list[KernelEvent]] = field(default_factory=dict)  # By host.
    checks: dict[str, list[Check]] = field(default_factory=dict)  # By host.
    hosts: dict[int, str] = field(default_factory=dict)  # By rank.
    gaps: list[Gap] = field(default_factory=list)
    logs_read: int = 0
    hosts_with_logs: set[str] = field(default_factory=set)  # The nodes that read one of those logs.
    # Where ranks or srun tasks write logs of their own, how many of each one's were read.
    logs_of_rank: Counter[int] = field(default_factory=Counter)
    logs_of_task: Counter[int] = field(default_factory=Counter)
    dump_paths: list[str] = field(default_factory=list)  # Those that the program set for itself.
    scheduler: SchedulerFacts = field(default_factory=SchedulerFacts)
    common_bugs: Sequence[CommonBug] = ()  # The catalogue, which the diagnosis cannot load itself.
    # True if the nodes collected it as the job ended. Otherwise someone who saw a hang gathered it
    # by hand.
    collected: bool = False
    nodes: list[str] = field(default_factory=list)  # The job's allocation, in order.
    pods: dict[str, str] = field(default_factory=dict)  # The node of each pod that runs ranks.
    # The nodes that were set up to get the job's dumps, and could read all that they got. Only
    # there does a missing dump show that its rank wrote none.
    complete_nodes: set[str] = field(default_factory=set)
