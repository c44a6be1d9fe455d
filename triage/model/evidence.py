"""Everything that is known about one attempt of one job. This is the input of the diagnosis.

`analyze` gathers it from files, and the service from the attempt's node reports. The service
can also save it for `analyze`, so a field may be added with a default, but none may be renamed. The
limits in its types are checked as that file is read.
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
from triage.model.fields import Line, Name, Rank
from triage.model.known_issue import KnownIssue
from triage.model.verdict import Verdict

UNKNOWN_HOST = ""  # A kernel log that was saved by hand may not say whose it is.
# The name of the file that the service saves it in, and of that file's format.
SAVED_NAME = "nccl-triage-evidence.jsonl.zst"
SAVED_FORMAT = "nccl-triage evidence"
HOSTS_NAME = "hosts.json"  # The file that tells `analyze` each rank's host.


@dataclass
class Evidence:
    dumps: list[RankDump] = field(default_factory=list)
    stacks: list[RankStack] = field(default_factory=list)
    lines: list[LogLine] = field(default_factory=list)
    issues: list[KnownIssue] = field(default_factory=list)  # Those that some line matched.
    kernel: dict[Line, list[KernelEvent]] = field(default_factory=dict)  # By host.
    checks: dict[Name, list[Check]] = field(default_factory=dict)  # By host.
    hosts: dict[Rank, Name] = field(default_factory=dict)  # By rank.
    gaps: list[Gap] = field(default_factory=list)
    logs_read: int = 0
    hosts_with_logs: set[str] = field(default_factory=set)  # The nodes that read one of those logs.
    # Where ranks or srun tasks write logs of their own, how many of each one's were read.
    logs_of_rank: Counter[Rank] = field(default_factory=Counter)
    logs_of_task: Counter[Rank] = field(default_factory=Counter)
    dump_paths: list[Line] = field(default_factory=list)  # Those that the program set for itself.
    scheduler: SchedulerFacts = field(default_factory=SchedulerFacts)
    common_bugs: Sequence[CommonBug] = ()  # The catalogue, which the diagnosis cannot load itself.
    # True if the nodes collected it as the job ended. Otherwise someone who saw a hang gathered it
    # by hand.
    collected: bool = False
    nodes: list[Name] = field(default_factory=list)  # The job's allocation, in order.
    pods: dict[Name, Name] = field(default_factory=dict)  # The node of each pod that runs ranks.
    # The nodes that were set up to get the job's dumps, and could read all that they got. Only
    # there does a missing dump show that its rank wrote none.
    complete_nodes: set[str] = field(default_factory=set)
    # Only the service knows the rest.
    alarm: Verdict | None = None  # The verdict on the stall that the job ended in.
    is_notable: bool = True  # If not, only the alarm shows a hang, and what the job left does not.
    in_cluster_event: bool = False  # It changes how the verdict is shown, and not the verdict.
