"""Skimming, which leaves most of a full ring buffer pickled, gives what decoding it all gives."""

import os
import pickle
import random
from functools import cache

import pytest

from benchmarks import torch_pickle
from tests.simulator import Fault, Layout, Recording, SimulatedJob
from tests.support.command import SAMPLES
from triage.readers.dumps import trim
from triage.readers.dumps.decode import decode
from triage.readers.dumps.reader import digest
from triage.readers.dumps.skim import skim
from triage.util.errors import TriageError
from triage.util.sandbox import run_each

REAL = SAMPLES / "stuck-loader/nccl_trace_rank_0"
PENDING = {"state": "scheduled", "retired": False}


@cache
def simulated(torch="2.13", fault="stall", batched=False):
    layout = Layout(tp=2, dp=2, pp=2, batched=batched, coalesced=batched)
    faults = Fault(fault, 3, step=68)
    return SimulatedJob(layout, faults, recording=Recording(torch, buffer=599), steps=70)


def content_of(job, rank=0):
    content = pickle.loads(job.dump(rank))
    for entry in content["entries"]:
        entry.update({field: [] for field, value in entry.items() if value == ()})
    return content


def ring(length=400):
    """A full ring buffer of finished NCCL collectives, which repeats a real dump's last entry."""
    content = pickle.loads(REAL.read_bytes())
    entry = content["entries"][-1] | {"profiling_name": "nccl:all_reduce"}
    entry |= {"state": "completed", "retired": True}
    content["entries"] = [
        entry | {"record_id": 65_400 + number, "collective_seq_id": number + 1}
        for number in range(length)
    ]
    return content


def changed(where, length=400, **fields):
    content = ring(length)
    for entry in content["entries"][where]:
        entry |= fields
    return torch_pickle.dumps(content)


def in_full(data):
    return trim.trim(decode(data))


def test_these_tests_pickle_as_torch_does():
    assert torch_pickle.dumps(pickle.loads(REAL.read_bytes())) == REAL.read_bytes()


@pytest.mark.parametrize("torch", ["2.4", "2.13"])
@pytest.mark.parametrize("fault", ["stall", "unreported"])
@pytest.mark.parametrize("batched", [False, True])
def test_a_simulated_job_is_skimmed(torch, fault, batched):
    for rank in (0, 3, 7):
        data = torch_pickle.dumps(content_of(simulated(torch, fault, batched), rank))
        assert skim(data) == in_full(data)


ALL, ONE_OLD = slice(None), slice(50, 51)
MANY_FRAMES = [{"name": f"f{n}", "filename": f"m{n}.py", "line": n} for n in range(150)]
AN_ENTRYS_END = int.from_bytes(b"\x89u}(h\x0f](", "little")
SKIMMED = {
    "nothing pending": changed(ALL),
    "Gloo": changed(ALL, state="scheduled", profiling_name="gloo:all_reduce"),
    "timing on": changed(ALL, duration_ms=1.5),
    "empty stacks": changed(ALL, frames=[]),
    "a memo of over 256 items": changed(ALL, frames=MANY_FRAMES),
    "many tensors": changed(ALL, input_sizes=[[1, 2, 3, 4, 70_000], []], input_dtypes=["Int"] * 2),
    "a group that was used once, long ago": changed(ONE_OLD, pg_id=300),
    "a group that is seldom used": changed(slice(0, None, 9), pg_id=1),
    "a string that an old entry defines": changed(slice(50, None, 349), thread_name="other"),
    "an old entry with an unknown field": changed(ONE_OLD, novelty=[1]),
    "an old entry with a field of the wrong type": changed(ONE_OLD, op_id="7"),
    "times that look like opcodes": changed(ALL, time_created_ns=AN_ENTRYS_END),
    "a long queue of pending work": changed(slice(-200, None), length=600, **PENDING),
    "some work finished after the hang": changed(slice(-17, -16), **PENDING),
    "much work finished after the hang": changed(slice(-300, -299), length=900, **PENDING),
}


@pytest.mark.parametrize("case", SKIMMED)
def test_an_unusual_dump_is_skimmed(case):
    assert skim(SKIMMED[case]) == in_full(SKIMMED[case])


def with_entries_inside_a_string():
    data = torch_pickle.dumps(ring())
    entry_start = data[data.rindex(b"u}(") + 1 :][:4]
    entry = entry_start + data.split(entry_start)[100]
    hiding_place = pickle.BINBYTES + (3 * len(entry)).to_bytes(4, "little") + 3 * entry
    return data.replace(entry, hiding_place + entry)


LEFT_TO_DECODE = {
    "a short ring": changed(ALL, length=270),
    "Python's pickler": pickle.dumps(ring(), protocol=2),
    "an old entry that is pending": changed(ONE_OLD, **PENDING),
    "an old entry that failed": changed(ONE_OLD, state="started"),
    "NCCL entries that all failed": changed(ALL, state="scheduled"),
    "a new field in every entry": changed(ALL, novelty=1),
    "a gap in the record ids": changed(slice(-1, None), record_id=99_999),
    "no record ids": changed(ALL, record_id=None),
    "None among the entries": torch_pickle.dumps(ring()).replace(b"\x89u}(", b"\x89uN}(", 1),
    "entries under another name": torch_pickle.dumps(ring() | {"entries": [], "x": ring()}),
    "entries inside a string": with_entries_inside_a_string(),
    "cut short": changed(ALL)[:-900],
}


@pytest.mark.parametrize("case", LEFT_TO_DECODE)
def test_skimming_gives_up_on_what_it_cannot_vouch_for(case):
    assert skim(LEFT_TO_DECODE[case]) is None


def test_entries_that_are_cut_out_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(trim, "MAX_ENTRIES", 399)
    with pytest.raises(TriageError, match="more than the limit of 399 items"):
        digest(changed(ALL), "")


def test_code_in_an_old_entry_is_refused(tmp_path):
    path = torch_pickle.string(str(tmp_path / "ran"))
    call = pickle.GLOBAL + b"os\nmkdir\n" + path + pickle.TUPLE1 + pickle.REDUCE
    data = changed(ONE_OLD, op_id=123_456).replace(torch_pickle.integer(123_456), call)
    with pytest.raises(TriageError, match="refers to Python code"):
        digest(data, "")
    assert os.listdir(tmp_path) == []


def test_a_damaged_byte_never_makes_skimming_give_another_answer():
    intact = torch_pickle.dumps(content_of(simulated(batched=True)))

    def compare(seed):
        chance = random.Random(seed)
        data = bytearray(intact)
        data[chance.randrange(len(data))] = chance.randrange(256)
        skimmed = skim(bytes(data))
        if skimmed is None:
            return b"gave up"
        try:
            expected = in_full(bytes(data))
        except TriageError:
            expected = in_full(intact)  # The damage is in a reference that was cut out.
        return b"same" if skimmed == expected else b"different"

    # Damage can make the unpickler ask for gigabytes, which the sandbox refuses.
    answers = dict(run_each(compare, range(200), time_limit_s=60))
    assert set(answers.values()) == {b"same", b"gave up"}
