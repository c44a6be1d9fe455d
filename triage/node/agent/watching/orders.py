"""What the agent and a job's watcher process say to each other.

The agent writes the Orders as one line of JSON. Each later byte tells of a timeout or of a dump
that the scheduler has seen. The watcher prints each Snapshot as one line of JSON.
"""

from pydantic import BaseModel

from triage.node.local_jobs import JobToWatch

MAX_SNAPSHOT_BYTES = 4 << 20
TIMEOUT_SEEN, DUMP_SEEN = b"\n", b"d"


class Orders(BaseModel):
    job: JobToWatch
    wait_s: float
