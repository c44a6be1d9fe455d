"""The field types that the models share. Each has a limit, since a user can write the value.

pydantic would describe every wrong item of a list, which takes a kilobyte for each. So in whatever
the service is sent, a list is `Items`, a NamedTuple is `AsArray`, and a model that forbids unknown
fields has `FewUnknownFields`. A test checks that for every route.
"""

from functools import lru_cache, partial
from itertools import islice
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import (
    AfterValidator,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from triage.util.ranges import MAX_RANKS, fold_strides, rank_runs

T = TypeVar("T")

_UNKNOWN_FIELDS_NAMED = 20
NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$"


@lru_cache(maxsize=256)
def _checked(folded: str) -> str:
    """Validate a folded set of ranks.

    A large job's log repeats the same long sets. The cache spares the check, and also lets the
    lines share one string.
    """
    rank_runs(folded)
    return folded


def _array_schema(named_tuple: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
    """Read a NamedTuple only from an array. Fields with defaults may be missing from its end."""
    items = []
    for name, hint in get_type_hints(named_tuple, include_extras=True).items():
        item = handler.generate_schema(hint)
        if name in named_tuple._field_defaults:
            item = core_schema.with_default_schema(item, default=named_tuple._field_defaults[name])
        items.append(item)
    build = partial(tuple.__new__, named_tuple)
    return core_schema.no_info_after_validator_function(build, core_schema.tuple_schema(items))


FAIL_FAST = Field(fail_fast=True)  # A list, a tuple or a dict stops at its first wrong item.
Items = Annotated[list[T], FAIL_FAST]
AsArray = Annotated[T, GetPydanticSchema(_array_schema)]

Int64 = Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]
Rank = Annotated[int, Field(ge=0, lt=MAX_RANKS)]
Ranks = Annotated[str, AfterValidator(_checked)]  # A folded set, such as "0-3,7".
# A process group's ranks. Release 0.1 listed each one of a strided group. They are folded as they
# are read, so that a group has the same text whichever release its members' nodes run.
Members = Annotated[str, AfterValidator(lru_cache(maxsize=256)(fold_strides))]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]  # Of a host, a pod, a cluster or an admin.
# On Kubernetes a job's id is `namespace/name`.
JobId = Annotated[str, Field(pattern=r"^(?:[a-z0-9-]{1,63}/)?" + NAME_PATTERN[1:])]
Line = Annotated[str, Field(max_length=1000)]
GpuCount = Annotated[int, Field(gt=0, lt=1 << 24)]
Timestamp = Annotated[float, Field(ge=0, lt=1e11)]


class FewUnknownFields:
    """A base for a model that forbids unknown fields, so that it names only the first few."""

    @model_validator(mode="before")
    @classmethod
    def _cut_unknown_fields(cls: Any, given: object) -> object:
        most = len(cls.model_fields) + _UNKNOWN_FIELDS_NAMED
        if isinstance(given, dict) and len(given) > most:
            return dict(islice(given.items(), most))
        return given


def first_problem(error: ValidationError) -> str:
    """Describe the first error as `field: what is wrong`.

    The offending value is left out, because it may be huge or secret.
    """
    problem = error.errors(include_input=False, include_url=False)[0]
    where = ".".join(map(str, problem["loc"]))
    return f"{where}: {problem['msg']}" if where else problem["msg"]
