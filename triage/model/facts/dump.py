"""The digest of one rank's Flight Recorder dump: its process groups and its recent operations.

readers/dumps makes it, a node report carries it, and the diagnosis reads it. The differences
between torch releases end in the reader. Some differences between NCCL and Gloo remain, as
`on_gpu`, `hides_p2p` and the state `retired`.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, GetPydanticSchema, TypeAdapter, model_validator
from pydantic_core import core_schema, to_json

from triage.model.facts.entries import Entries
from triage.model.fields import FAIL_FAST, AsArray, Int64, Items, Line, Members, Rank
from triage.model.parsing import first_of, load_json, sharing_results
from triage.util.ranges import MAX_RANKS


class Frame(NamedTuple):
    """One frame of a Python stack.

    Reports store it as a JSON array, so the order of its fields must never change.
    """

    function: Line
    file: Line
    line: int


Stack = Annotated[tuple[AsArray[Frame], ...], FAIL_FAST]  # The innermost frame comes first.


class Group(NamedTuple):
    """A process group as one rank's dump describes it, and how far that rank got in it.

    Reports store it as a JSON array, so the order of its fields must never change.
    """

    name: Line
    desc: Line  # torch's description, such as "default_pg".
    members: Members | None  # None where the dump does not say.
    timeout_ms: Int64 | None
    enqueued: int | None  # The highest collective sequence number, or None if it is unknown.
    finished: int | None  # Every collective up to this sequence number has finished.
    p2p_finished: int | None  # The same for send and recv, which are numbered apart.
    # The dump has no entry of this group, so the numbers come from torch's `pg_status` counters,
    # which send and recv also overwrite.
    from_counters: bool
    uses_p2p: bool
    joinable: bool  # Whether a sequence number means the same collective on every member.


class Call(NamedTuple):
    """An operation with its arguments and its stack. Entries that repeat a call share one Call.

    Reports store it as a JSON array, so the order of its fields must never change.
    """

    group: int  # An index into RankDump.groups.
    op: Line
    p2p: bool
    sends_to: Annotated[tuple[Rank, ...], FAIL_FAST]
    receives_from: Annotated[tuple[Rank, ...], FAIL_FAST]
    inputs: Line  # The tensors' shapes, as text for display.
    outputs: Line
    input_numel: int
    output_numel: int
    dtypes: Line
    stack: int  # An index into RankDump.stacks.


_CALLS = TypeAdapter(Items[AsArray[Call]])
_STACKS = TypeAdapter(
    tuple[Items[AsArray[Frame]], Items[Annotated[Items[Rank], Field(max_length=100)]]]
)


class _SharedStack(tuple[Frame, ...]):
    """A stack that many ranks share. It keeps its hash, since it is looked up for each of them."""

    def __init__(self, _: Iterable[Frame]) -> None:
        self._hash = tuple.__hash__(self)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[Stack]]:
        return tuple, (tuple(self),)  # Another process hashes strings differently.


def _stacks_to_json(stacks: list[Stack]) -> str:
    """Write each distinct frame once, and each stack as a list of indexes into those frames."""
    index_of: dict[Frame, int] = {}
    indexed = [[index_of.setdefault(frame, len(index_of)) for frame in stack] for stack in stacks]
    return to_json((list(index_of), indexed)).decode()


def _stacks_from_json(text: str) -> list[Stack]:
    frames, stacks = _STACKS.validate_python(load_json(text.encode()))
    if any(index >= len(frames) for stack in stacks for index in stack):
        raise ValueError("a stack names a frame that is not there")
    return [_SharedStack(frames[index] for index in stack) for stack in stacks]


def _calls_from_json(text: str) -> list[Call]:
    return _CALLS.validate_python(load_json(text.encode()))


def _calls_to_json(calls: list[Call]) -> str:
    return to_json(calls).decode()


def _shared(
    item: type, parse: Callable[[str], object], write: Callable[[Any], str]
) -> GetPydanticSchema:
    """Return the annotation for a list of `item` that is stored as JSON inside a JSON string.

    Most ranks have the same calls and stacks. Equal strings are parsed once, and share the result.
    """
    read = sharing_results(parse)

    def schema(*_: object) -> core_schema.CoreSchema:
        from_string = core_schema.no_info_after_validator_function(read, core_schema.str_schema())
        # No JSON gives an instance of `item`, so only a reader's own list passes as one.
        as_built = core_schema.list_schema(core_schema.is_instance_schema(item), fail_fast=True)
        return core_schema.json_or_python_schema(
            json_schema=from_string,
            python_schema=first_of([from_string, as_built], "the calls or the stacks are damaged"),
            serialization=core_schema.plain_serializer_function_ser_schema(write),
        )

    return GetPydanticSchema(schema)


class RankDump(BaseModel, val_json_bytes="base64"):
    """What the diagnosis needs of one rank's dump."""

    rank: Rank
    source: Line  # The file's name, as reports show it.
    series: Line = ""  # The file's folder and prefix, which one attempt's dumps usually share.
    host: Line | None = None  # The node that reported it. The service sets this.
    # This is set for a dump under a path of the user's own, which other nodes may see too. It says
    # whether this node read `all` the dumps that it saw there, or only its `share` of them.
    elsewhere: Literal["all", "share"] | None = None
    pod: Line | None = None
    version: Line  # Of the dump's format.
    warning: Line | None = None
    world_size: Annotated[int, Field(gt=0, le=MAX_RANKS)] | None = None
    on_gpu: bool  # True for NCCL, and False for Gloo.
    from_start: bool  # The ring buffer had not wrapped, and no entry was filtered out.
    hides_p2p: bool  # The rank uses send or recv, and its backend does not record them.
    # The rank has groups with no entry, which it may be using for unrecorded sends and recvs.
    has_silent_groups: bool = False
    written_ns: Int64 | None = None  # Known only if the dump was read where it was written.
    groups: Items[AsArray[Group]]
    stacks: Annotated[list[Stack], _shared(tuple, _stacks_from_json, _stacks_to_json)]
    calls: Annotated[list[Call], _shared(Call, _calls_from_json, _calls_to_json)]
    entries: Entries
    unbroken_from: Annotated[int, Field(ge=0)] = 0  # No entry is left out from this index on.

    @model_validator(mode="after")
    def _check_indexes(self) -> Self:
        groups, stacks = len(self.groups), len(self.stacks)
        for call in self.calls:
            if not (0 <= call.group < groups and 0 <= call.stack < stacks):
                raise ValueError("a call names a group or a stack that is not there")
        history = self.entries.history
        if history.lowest_call < 0 or history.highest_call >= len(self.calls):
            raise ValueError("an entry names a call that is not there")
        return self
