"""Made-up samples of ranks, for a job that stands still and for one that takes steps."""

import bisect
import itertools
import random

from triage.diagnosis.live.inspection.conclude import conclude
from triage.model.facts.dump import Frame
from triage.model.rank_samples import NodeSamples, RankSamples
from triage.model.snapshot import Effort
from triage.node.inspection.sample_ranks import add_stacks

TORCH = "/venv/lib/python3.11/site-packages/torch"


def main(line):
    return (Frame("main", "/home/train.py", line), Frame("<module>", "/home/train.py", 99))


def collective(name, line):
    return (Frame(name, f"{TORCH}/distributed/distributed_c10d.py", 1), *main(line))


LOADER = (Frame("_get_data", f"{TORCH}/utils/data/dataloader.py", 1), *main(10))
FORWARD = main(11)
AUGMENT = (Frame("augment", "/home/data.py", 5), *main(12))
BACKWARD = (Frame("_engine_run_backward", f"{TORCH}/autograd/graph.py", 1), *main(13))
ITEM = main(14)
BRANCH = main(15)
ALL_REDUCE = collective("all_reduce", 16)
WORKER = (
    Frame("__getitem__", "/home/data.py", 30),
    Frame("_worker_loop", f"{TORCH}/utils/data/_utils/worker.py", 1),
)
SOURCE = {ITEM[0]: "total += loss.item()", BRANCH[0]: "if loss > 9:  # not .item()"}


def sampled(stacks, cpu_share=0.0, seconds=5, **fields):
    effort = Effort(
        span_s=seconds, cpu_s=cpu_share * seconds, other_threads_cpu_s=0, io_bytes=0, stack_count=1
    )
    samples = RankSamples(**{"rank": 0, "pid": 1, "device": "cpu", "effort": effort} | fields)
    add_stacks(samples, stacks, [], SOURCE)
    return samples


def staying(stack, **fields):
    return sampled([stack] * 500, **fields)


def spinning(stack, **fields):
    """A rank on a GPU, which uses a whole core even as it waits."""
    return staying(stack, cpu_share=1, device="gpu", **fields)


def stepping(own_work, size=4, waits_in=BACKWARD, seconds=5, seed=0, **fields):
    """Ranks that keep step. `own_work(rank, rng)` gives a step's stacks, each with its seconds."""
    rng = random.Random(seed)
    spans = [[] for _ in range(size)]
    elapsed = 0
    while elapsed < 2 * seconds:
        work = [own_work(rank, rng) for rank in range(size)]
        step_s = max(sum(own.values()) for own in work) + 0.005
        for own_spans, own in zip(spans, work, strict=True):
            own_spans += [*own.items(), (waits_in, step_s - sum(own.values()))]
        elapsed += step_s
    start = rng.uniform(0, seconds)
    ranks = []
    for own in spans:
        ends = list(itertools.accumulate(length for _, length in own))
        moments = sorted(rng.uniform(start, start + seconds) for _ in range(500))
        stacks = [own[bisect.bisect(ends, moment)][0] for moment in moments]
        ranks.append(sampled(stacks, seconds=seconds, wakeups=20, **fields))
    return ranks


def node(name, ranks, first=0):
    numbered = [
        r.model_copy(update={"rank": n, "pid": 100 + n}) for n, r in enumerate(ranks, first)
    ]
    return NodeSamples(node=name, ranks=numbered)


def inspected(*ranks):
    return conclude([node("n1", ranks)])
