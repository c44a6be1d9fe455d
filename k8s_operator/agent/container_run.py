"""The evidence that the agent has gathered from one run of one container.

It is kept on disk, so that a restart of the agent loses nothing:

    runs/<run id>/state.json   The RunState.
    runs/<run id>/new/         Dumps, and the file `log`, that no report has held yet.
    runs/<run id>/told/        What has been reported on the attempt that the run now belongs to.
    stacks/<run id>/           The stacks that the pod's watcher took, as the pod's user.
"""

import os
import re
import shutil
import stat
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from k8s_operator import names
from k8s_operator.agent.cri_log import CriLog
from k8s_operator.job_attempt import JobAttempt
from k8s_operator.pods import ContainerRun, Pod
from k8s_operator.workloads import RAY_CLUSTER
from triage.model.facts.gap import MIDDLE_NOT_READ
from triage.model.facts.host import KernelEvent
from triage.node import dump_dir
from triage.node.host.kmsg import LogPosition
from triage.node.host.rdma_counters import Counters
from triage.node.watch import first_collective
from triage.readers.files.lines import as_plain_text
from triage.readers.files.regex import LineFilter
from triage.readers.job_files import MAX_DUMP_BYTES
from triage.readers.job_log.c10d import shows_timeout
from triage.settings.schema import KubernetesSettings
from triage.util.atomic_write import DRAFT_SUFFIX, atomic_write
from triage.util.errors import TriageError
from triage.util.text import printable

LOG = "log"
STACKS = "stacks"
MAX_FILES = 128
MAX_BYTES = 256 << 20
# At least this much is kept of the start and the end of the filtered log.
LOG_HEAD = 1 << 20
LOG_TAIL = 3 << 20
_JUST_DUMPED_S = 300
_STACK_NAME = re.compile(r"rank_\d+\.agent\.stack")


class RunState(BaseModel, populate_by_name=True):
    """All that the agent knows about a run. state.json stores it, with the aliases as its keys."""

    format_version: Literal[1] = 1
    pod: Pod
    run: ContainerRun

    # The host during the run. The fields of JobRecord explain these.
    boot_id: str
    links: Counters = {}
    kernel_log_position: LogPosition | None = Field(None, alias="mark")
    kernel_problem: str = ""
    kernel: list[KernelEvent] = []
    faults_reported: int = Field(0, alias="faults_told")  # Only release 0.1 used this.

    # How far the run's files have been read.
    offsets: dict[str, int] = {}  # In each of its log files, by inode.
    copied: dict[str, tuple[int, int]] = {}  # Each dump's size and time when it was last copied.
    problems: dict[str, str] = {}  # Why a dump, or all of the log, was not copied.
    had_dump_folder: bool = False  # The webhook gave its pod one. It may have been down.
    # When its log first showed a timeout or a lost peer that no report has held yet.
    first_timeout_at: float | None = Field(None, alias="troubled_at")
    only_lost_a_peer: bool = False  # That may follow from a crash, which stacks would obscure.
    asked_to_dump_at: float = 0
    first_collective_at: float | None = None  # Only a pod with pulses shows it.
    ended_at: float | None = None  # When this node saw that the run had ended.
    closed: bool = False  # It has ended, and all of its files have been read.

    # The ended attempt that it belongs to, once the operator has said.
    attempt: JobAttempt | None = None
    claimed_at: float = 0
    # How much has been reported on that attempt. After `so far`, an amendment is still to come.
    reported: Literal["nothing", "so far", "all"] = Field("nothing", alias="told")


class RunEvidence:
    """One run's folder, and the copying of the run's dumps and log lines into it."""

    def __init__(self, folder: Path, state: RunState, settings: KubernetesSettings) -> None:
        self.folder = folder
        self.state = state
        pod, run = state.pod, state.run
        logs = settings.pod_logs_dir / f"{pod.namespace}_{pod.name}_{pod.uid}" / run.container
        links = settings.pod_logs_dir.with_name("nccl-triage") / folder.name
        self._log = CriLog(logs / f"{run.restart}.log", links, state.offsets)
        # The webhook has the ranks write their dumps in one of these two.
        self._empty_dir = pod.empty_dir(settings.kubelet_dir, names.DUMP_VOLUME)
        self._pulse_dir = pod.empty_dir(settings.kubelet_dir, names.PULSE_VOLUME)
        self._host_dir = settings.pod_spool_dir / pod.uid
        self.stack_folder = folder.parent.with_name(STACKS) / folder.name
        # When it last showed a sign that calls for stacks. A timeout may be another pod's.
        self.timeout_seen_at = self.dump_seen_at = 0.0
        self.is_unlisted = False  # The API server no longer shows the run.
        self._new = folder / "new"
        self._reported = folder / "told"
        self._new.mkdir(parents=True, exist_ok=True)
        self._reported.mkdir(exist_ok=True)
        self._saved_json = ""

    def save(self) -> None:
        """Write state.json, if the state has changed."""
        text = self.state.model_dump_json(by_alias=True)
        if text != self._saved_json:
            with atomic_write(self.folder / "state.json") as file:
                file.write(text.encode())
            self._saved_json = text

    def copy_log(self, prefilter: LineFilter) -> None:
        """Keep the new log lines that pass the filter."""
        for block in self._log.read():
            self._keep_lines(block, prefilter)

    def note_first_collective(self) -> None:
        """Read the time now, since the pod's folders go when the pod does."""
        state = self.state
        if state.first_collective_at is None and state.ended_at is None:
            reached_at = first_collective.reached_at(self._pulse_dir, state.run.started_at)
            state.first_collective_at = reached_at

    def copy_dumps(self, room: int, since: float) -> None:
        """Copy the dumps that are new or have changed, each if it fits in `room` bytes.

        A restarted container writes under the same names, so a dump counts only if it was written
        between `since` and the run's end.
        """
        state = self.state
        until = state.run.ended_at + 1 if state.run.ended_at else float("inf")
        budget = MAX_DUMP_BYTES  # What is left over waits for the next call.
        prefixes = dict.fromkeys((self._empty_dir, self._host_dir), f"{state.run.container}_rank_")
        state.had_dump_folder |= any(folder.is_dir() for folder in prefixes)
        prefixes[self.stack_folder] = "rank_"
        for folder, prefix in prefixes.items():
            for path, status in dump_dir.entries(folder, prefix):
                name = printable(path.name, 100)
                version = (status.st_size, status.st_mtime_ns)
                if state.copied.get(name) == version or not since <= status.st_mtime < until:
                    continue
                if name not in state.copied and len(state.copied) >= MAX_FILES:
                    state.problems["*"] = f"there are more than the limit of {MAX_FILES} files"
                elif budget > 0:
                    self._copy_dump(path, name, version, room)
                    if stat.S_ISREG(status.st_mode):
                        budget -= status.st_size

    def ask_for_dumps(self) -> None:
        """Make the run's ranks dump, through their pipes.

        A rank that has just dumped is not asked, since that would overwrite its dump from the
        timeout.
        """
        container = self.state.run.container
        recent_ns = (time.time() - _JUST_DUMPED_S) * 1e9
        for pipe, _ in dump_dir.entries(self._empty_dir, f"{container}_pipe_"):
            rank = pipe.stem.rpartition("_")[2]
            _, dumped_ns = self.state.copied.get(f"{container}_rank_{rank}", (0, 0))
            if dumped_ns < recent_ns:
                dump_dir.ask_for_dump(pipe)
                self.state.asked_to_dump_at = time.time()

    def drop_withdrawn_stacks(self) -> None:
        """Forget the stacks that the watcher has taken back, as it does if a rank goes on."""
        for name in [name for name in self.state.copied if _STACK_NAME.fullmatch(name)]:
            if not os.path.lexists(self.stack_folder / name):
                (self._new / name).unlink(missing_ok=True)
                del self.state.copied[name]

    def close(self, prefilter: LineFilter) -> None:
        """Finish an ended run, unless part of its log is still unread."""
        if not self._log.behind:
            self._keep_lines(self._log.unfinished_lines(), prefilter)
            self.state.closed = True
            self.save()
            self._log.close()

    def join(self, attempt: JobAttempt) -> None:
        """Make the run part of an ended attempt."""
        state = self.state
        if state.attempt:  # The run has outlived an earlier attempt, whose evidence is used up.
            self.discard_reported()
            state.kernel = []
            state.problems = {}
        state.attempt = attempt
        state.claimed_at = time.time()
        state.reported = "nothing"

    def hand_over(self, target: Path) -> None:
        """Put all of the run's evidence on its attempt in a new folder, for one report."""
        for path in self._new.iterdir():
            if path.name == LOG:
                self._append_to_log(self._reported / LOG, path.read_bytes())
                path.unlink()
            elif path.name.startswith(".") and path.suffix == DRAFT_SUFFIX:
                path.unlink()  # The agent was killed while it copied this.
            else:
                path.replace(self._reported / path.name)
        target.mkdir(parents=True)
        for path in self._reported.iterdir():
            if path.name == LOG:  # It may still grow, so a link would not do.
                shutil.copyfile(path, target / path.name)
            else:
                os.link(path, target / path.name)

    def discard_reported(self) -> None:
        for path in self._reported.iterdir():
            path.unlink()

    def remove(self) -> None:
        self._log.close()
        shutil.rmtree(self.folder)

    def _copy_dump(self, path: Path, name: str, version: tuple[int, int], room: int) -> None:
        """Copy one dump, or note in the state why it was not copied."""
        state = self.state
        not_kept = {name, *state.problems}
        kept_bytes = sum(size for other, (size, _) in state.copied.items() if other not in not_kept)
        state.copied[name] = version
        try:
            limit = min(MAX_DUMP_BYTES, MAX_BYTES - kept_bytes, room)
            dump_dir.copy(path, self._new / name, limit)
            state.problems.pop(name, None)
            if path.parent != self.stack_folder:
                self._note_new_dump()
        except (TriageError, OSError) as error:
            state.problems[name] = printable(getattr(error, "strerror", None) or str(error), 200)

    def _note_new_dump(self) -> None:
        """Note the time. On Ray, take a dump that we did not ask for as the sign of a timeout.

        Ray keeps its actors' output out of the pod's log, and the pod outlives them.
        """
        self.dump_seen_at = time.time()
        state = self.state
        was_asked_for = time.time() - state.asked_to_dump_at < _JUST_DUMPED_S
        is_on_ray = state.pod.member.kind == RAY_CLUSTER
        if is_on_ray and not was_asked_for and state.first_timeout_at is None:
            state.first_timeout_at = time.time()
            state.only_lost_a_peer = False

    def _keep_lines(self, block: bytes, prefilter: LineFilter) -> None:
        text = as_plain_text(block.decode(errors="replace"))
        kept = "".join(f"{line}\n" for _, line in prefilter.scan(text).passed)
        if kept:
            self._append_to_log(self._new / LOG, kept.encode())
            if self.state.first_timeout_at is None and shows_timeout(kept):
                self.state.only_lost_a_peer = not shows_timeout(kept, or_lost_peer=False)
                self.state.first_timeout_at = time.time()

    def _append_to_log(self, log: Path, lines: bytes) -> None:
        """Append lines to a filtered log, and cut out its middle once it has grown too long.

        The file begins with an empty line, and collector.py reads it from just after that. The
        reader then gives no line numbers, which would not be those of the pod's real log.
        """
        with open(log, "ab") as file:
            if file.tell() == 0:
                file.write(b"\n")
            file.write(lines)
            size = file.tell()
        if size > LOG_HEAD + 2 * LOG_TAIL:
            data = log.read_bytes()
            log.write_bytes(data[:LOG_HEAD] + b"\n" + data[-LOG_TAIL:])
            self.state.problems[self.state.run.container] = MIDDLE_NOT_READ
