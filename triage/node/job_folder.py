"""A job attempt's folder on this node, from the job's start until it is collected.

    jobs/<job id>/record.json   Root's JobRecord: whose job it is, and what the host looked like.
    jobs/<job id>/user/         The job's own files. collect/user_files.py describes them.
    jobs/<job id>/pulse/        Its pulses, if it is watched. They are never collected.
    jobs/<job id>/quiet         The agent touches it whenever ranks are seen to be quiet.
    ended/<report id>/          The same folder once the job has ended.

The Slurm hooks call `begin` and `end` on every job, so this uses only the standard library. A job
may begin under one release and end under the next, so the layout must stay readable.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from triage.model.facts.host import KernelEvent
from triage.node import disk, job_kernel_log
from triage.node.host import kmsg, rdma_counters
from triage.node.job_kernel_log import Paths
from triage.util.atomic_write import atomic_write

RECORD = "record.json"
PULSE_FOLDER = "pulse"
QUIET_MARK = "quiet"
_QUIET_LATELY_S = 900  # The largest job's snapshots are 11 minutes apart.
# The two lists that the TaskProlog writes in `user/`.
LOG_LIST = "logs"
OWN_PATHS = "elsewhere"
LONGEST_JOB_S = 365 * 86400
# The fields of JobRecord that have another name in record.json.
_STORED_NAMES = {"kernel_log_position": "mark"}


class JobIdentity(NamedTuple):
    """Which job this is, and whose.

    record.json stores it as a JSON array, so the order of its fields must never change.
    """

    node: str
    job_id: str
    restart: int
    user: str
    uid: int
    gid: int
    gpus: tuple[int, ...] = ()  # The indexes of the job's GPUs on this node, where they are known.


class JobRecord(NamedTuple):
    """What root notes about a job. record.json stores these fields by name."""

    job: JobIdentity
    started_at: float
    boot_id: str
    kernel_log_position: kmsg.LogPosition | None = None  # Where the log stood at the job's start.
    kernel_problem: str = ""  # Why the kernel log of the job's time could not be read.
    links: rdma_counters.Counters | None = None  # The RDMA ports' counters at the job's start.
    ended_at: float = 0
    failed: bool = False  # By the job's exit code. A job that hung may still exit with 0.
    kernel: tuple[KernelEvent, ...] = ()  # What the kernel logged during the job.
    key: str = ""  # The same as Attempt.key.
    completed: bool = False  # The scheduler gave its exit code, and that was 0.
    disk_was_full: bool = False  # If so, a missing dump shows nothing about its rank.
    keeps_log: bool = False  # We may requeue the job, or just have, and that empties its log.
    first_collective_at: float | None = None  # Only where the pulses are not in the job's folder.

    def save(self, folder: Path) -> None:
        try:
            with atomic_write(folder / RECORD, mode=0o644) as file:
                file.write(self._as_json())
        except OSError as error:
            if not disk.is_out_of_room(error):
                raise
            self._save_in_place(folder / RECORD)

    def _save_in_place(self, path: Path) -> None:
        """Reuse the earlier record's room on a full disk, and keep the worst events that fit."""
        room = max(path.stat().st_blocks * 512, path.stat().st_size)
        record = self._replace(kernel=tuple(sorted(self.kernel, key=lambda e: not e.fatal)))
        while record.kernel and len(record._as_json()) > room:
            record = record._replace(kernel=record.kernel[:-1])
        with open(path, "r+b") as earlier:
            earlier.write(record._as_json())
            earlier.truncate()

    def _as_json(self) -> bytes:
        fields = {_STORED_NAMES.get(name, name): value for name, value in self._asdict().items()}
        return json.dumps({"format_version": 1, **fields}).encode()

    @classmethod
    def load(cls, folder: Path) -> "JobRecord":
        """Raises OSError, ValueError or TypeError if the record is missing or damaged."""
        stored = json.loads((folder / RECORD).read_text())
        keys = {name: _STORED_NAMES.get(name, name) for name in cls._fields}
        record = cls(**{name: stored[key] for name, key in keys.items() if key in stored})
        position = record.kernel_log_position
        return record._replace(
            job=JobIdentity(*record.job),
            kernel_log_position=kmsg.LogPosition(*position) if position else None,
            kernel=tuple(KernelEvent(*event) for event in record.kernel),
        )


def begin(settings: Paths, job: JobIdentity) -> Path:
    """Make the job's folder, note the host's state in it, and return the user's part of it."""
    folder = make_passable(settings.state_dir / "jobs") / job.job_id
    make_passable(settings.state_dir / "ended")  # By the job's end there may be no room for it.
    if folder.exists():  # It belongs to an earlier attempt.
        end_forgotten(settings, folder)
    make_passable(folder)
    links = rdma_counters.read(settings.host_root)
    record = JobRecord(job, time.time(), kmsg.boot_id(), links=links)
    try:
        record = record._replace(kernel_log_position=kmsg.end_of_log(settings.kernel_log))
    except OSError as error:
        record = record._replace(kernel_problem=error.strerror or str(error))
    record.save(folder)
    return make_for_user(folder / "user", job)


def make_for_user(folder: Path, job: JobIdentity) -> Path:
    folder.mkdir(mode=0o700)
    if os.geteuid() == 0:
        os.chown(folder, job.uid, job.gid)
    return folder


def end(
    settings: Paths,
    job: JobIdentity,
    failed: bool | None = None,
    part_of: str = "",
    started_at: Callable[[], float | None] = lambda: None,
    allows_requeue: bool = False,
) -> JobRecord | None:
    """Read the kernel log of the job's time, and move its folder to `ended/`.

    Returns None if there is nothing to report. A component of a heterogeneous job is reported under
    the id of the job that it is `part_of`. `failed` is None if the job's exit code is not known.
    `started_at` gives the job's start by the scheduler, for a job whose Prolog left no record.
    """
    folder = make_passable(settings.state_dir) / "jobs" / job.job_id
    noted = _load(folder)
    record = _with_kernel_log(settings, noted or _without_prolog(settings, job, started_at))
    has_fault = any(event.fatal for event in record.kernel)
    if noted is None and job.restart and not (has_fault or folder.exists()):
        job_kernel_log.place_bookmark(settings)
        return None  # A requeue has already raised the count, so the attempt is unknown.
    if job.restart > record.job.restart:  # It was requeued, perhaps by its owner's click.
        keeps_log = allows_requeue or _was_quiet_lately(folder)
    else:
        keeps_log = allows_requeue and failed is not False
    record = record._replace(
        job=record.job._replace(job_id=part_of or job.job_id),
        keeps_log=keeps_log,
        failed=failed is True,
        completed=failed is False and record.boot_id == kmsg.boot_id(),
    )
    record = _close(settings, folder, record)
    job_kernel_log.place_bookmark(settings)
    return record


def end_abandoned(settings: Paths) -> None:
    """End the jobs that the node went down under, since their Epilogs may never run."""
    for folder in running_folders(settings):
        record = _load(folder)
        if record is None:
            continue  # Its Prolog is still at work.
        rebooted = record.boot_id != kmsg.boot_id()
        if rebooted or time.time() - record.started_at > LONGEST_JOB_S:
            _close(settings, folder, _undated(record, "the node went down while the job ran"))


def end_forgotten(settings: Paths, folder: Path) -> None:
    """End the folder of a job that is gone, and whose Epilog did not end it."""
    record = _load(folder)
    if record is None:
        _move_to_ended(settings, folder)  # There is nothing to report, so it is only removed.
    else:
        _close(settings, folder, _undated(record, "the job's end was not seen on this node"))


def running_folders(settings: Paths) -> list[Path]:
    return sorted(settings.state_dir.glob("jobs/*"))


def running_records(settings: Paths) -> list[JobRecord]:
    records = filter(None, map(_load, running_folders(settings)))
    return [record for record in records if record.boot_id == kmsg.boot_id()]


def ended_folders(settings: Paths) -> list[Path]:
    return sorted(make_passable(settings.state_dir / "ended").iterdir())


def make_passable(folder: Path) -> Path:
    """Make a folder that users can pass through to their own, whatever the umask, but not list."""
    if not folder.is_dir():
        make_passable(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o711)
    return folder


def _load(folder: Path) -> JobRecord | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return JobRecord.load(folder)
    return None


def _was_quiet_lately(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return time.time() - (folder / QUIET_MARK).stat().st_mtime < _QUIET_LATELY_S
    return False


def _without_prolog(
    settings: Paths, job: JobIdentity, started_at: Callable[[], float | None]
) -> JobRecord:
    """Make the record that the Prolog would have. It runs only on the nodes that get a step."""
    record = JobRecord(job, time.time(), kmsg.boot_id())
    try:
        start = job_kernel_log.find_start(settings, started_at)
    except OSError as error:
        return _undated(record, error.strerror or str(error))
    return record._replace(started_at=start.at, kernel_log_position=start.position)


def _with_kernel_log(settings: Paths, record: JobRecord) -> JobRecord:
    if record.boot_id != kmsg.boot_id():
        return _undated(record, "the node rebooted while the job ran")
    start = record.kernel_log_position
    if start is None:
        return record  # It says why.
    try:
        events = job_kernel_log.events_since(settings, start, record.job.node, record.job.gpus)
    except OSError as error:
        return _undated(record, error.strerror or str(error))
    return record._replace(kernel=events)


def _undated(record: JobRecord, problem: str) -> JobRecord:
    """Note why the job's own time is not known. The host's log and counters are then not used."""
    return record._replace(kernel_problem=record.kernel_problem or problem, links=None)


def _close(settings: Paths, folder: Path, record: JobRecord) -> JobRecord:
    """Complete the record, and move the folder to `ended/`.

    A full disk stops neither. The folder must move to be removed, and the caller needs the record
    to send a fault.
    """
    record = record._replace(ended_at=time.time(), disk_was_full=disk.is_full(settings.state_dir))
    try:
        record.save(make_passable(folder))
    except OSError as error:
        if not (disk.is_out_of_room(error) or record.disk_was_full):
            raise
    _move_to_ended(settings, folder)
    return record


def _move_to_ended(settings: Paths, folder: Path) -> None:
    report_id = os.urandom(16).hex()
    # It is missing if there was no room for it, or if another process was quicker.
    with contextlib.suppress(FileNotFoundError):
        folder.rename(make_passable(settings.state_dir / "ended") / report_id)
