"""The class that every table derives from."""

from typing import ClassVar

from sqlalchemy import (
    Double,
    String,
)
from sqlalchemy.orm import DeclarativeBase

from triage.model.actions.burn_in import BurnInOutcome
from triage.model.admin_api import (
    ActionKind,
    ActionState,
    AuditAction,
    QuarantineState,
    Review,
    StallState,
)
from triage.model.policy import Guard, HostEventKind, Rule
from triage.model.verdict import Cause


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {float: Double} | dict.fromkeys(
        (
            *(QuarantineState, Rule, Guard, HostEventKind, Review, AuditAction),
            *(StallState, Cause, ActionKind, ActionState, BurnInOutcome),
        ),
        String,
    )
