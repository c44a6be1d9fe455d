"""What the watcher has learnt of the job, for the last verdict and for its own successor."""

import contextlib

from pydantic import BaseModel, ValidationError

from triage.run.plan import Plan
from triage.util.atomic_write import atomic_write

_FILE = "notes.json"


class Notes(BaseModel):
    ranks: dict[str, set[int]] = {}  # This node's ranks of each world, by the name that peers use.
    known_pauses: list[str] = []

    @classmethod
    def load(cls, plan: Plan) -> "Notes":
        with contextlib.suppress(OSError, ValidationError):
            return cls.model_validate_json((plan.scratch / _FILE).read_bytes())
        return cls()

    def save(self, plan: Plan) -> None:
        with contextlib.suppress(OSError), atomic_write(plan.scratch / _FILE) as file:
            file.write(self.model_dump_json().encode())
