"""An entry of the catalogue of known issues. docs/known-issues.md describes the fields."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from triage.model.fields import FewUnknownFields

Text = Annotated[str, Field(min_length=1, max_length=1000)]
IssueCause = Literal["misconfiguration", "hardware_fault", "network_fault", "rank_died", "gpu_hang"]


class DeadEnd(FewUnknownFields, BaseModel, extra="forbid", frozen=True):
    """Something that people try against an issue, and why it does not help."""

    action: Text
    why: Text


class KnownIssue(FewUnknownFields, BaseModel, extra="forbid", frozen=True):
    id: Annotated[str, Field(min_length=1, max_length=200)]
    patterns: Annotated[list[Text], Field(min_length=1, max_length=20)]
    sample: Text
    # The other spellings that the patterns cover. Reports have no use for them.
    more_samples: Annotated[list[Text], Field(max_length=40, exclude=True)] = []
    explanation: Text
    fixes: Annotated[list[Text], Field(min_length=1, max_length=20)]
    dead_ends: Annotated[list[DeadEnd], Field(max_length=20)] = []
    link: Annotated[str, Field(pattern=r"^https?://\S+$", max_length=500)] | None = None
    cause: IssueCause | None = None
    fatal: bool = False
    fallback: bool = False
