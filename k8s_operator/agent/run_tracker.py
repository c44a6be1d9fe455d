"""Track every container run on this node: start its evidence, keep that current, and forget it."""

import contextlib
import logging
import shutil
import time
from collections.abc import Iterable, Iterator

from k8s_operator.agent.container_run import STACKS, RunEvidence, RunState
from k8s_operator.pods import OLD_RUN_S, ContainerRun, Pod
from triage.model.facts.host import KernelEvent
from triage.node.collect.collector import usable_catalogue
from triage.node.host import kmsg, rdma_counters
from triage.readers.job_log.prefilter import prefilter
from triage.settings.schema import Settings

LOG_SETTLES_S = 1  # The runtime may write a log's last lines after the container has ended.
KEPT_S = 86400
MAX_BYTES = 4 << 30
_MAX_KERNEL_EVENTS = 500
_MAX_NONFATAL_KERNEL_EVENTS = 100

log = logging.getLogger(__name__)


class RunTracker:
    """Only the agent's main thread changes it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.folder = settings.node.state_dir / "runs"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.stack_folders = settings.node.state_dir / STACKS
        self.stack_folders.mkdir(mode=0o711, exist_ok=True)  # Each watcher must reach its own.
        catalogue, _ = usable_catalogue(settings.known_issues_dir)
        self._prefilter = prefilter(catalogue)
        self.by_id = {evidence.folder.name: evidence for evidence in self._load_stored()}
        self.room = MAX_BYTES  # How many more bytes the runs may take on disk.
        self._failing: set[str] = set()

    def states(self) -> list[RunState]:
        """Return each run's state. Any thread may call this."""
        return [evidence.state for evidence in list(self.by_id.values())]

    def is_open(self, run_id: str) -> bool:
        """Return whether the run's evidence is still being gathered. Any thread may call this."""
        evidence = self.by_id.get(run_id)
        return evidence is not None and not evidence.state.closed

    def follow(self, pods: Iterable[Pod]) -> None:
        """Bring the runs up to date with the node's pods. A run that is in none has ended."""
        now = time.time()
        listed = {pod.run_id(run): (pod, run) for pod in pods for run in pod.runs}
        for run_id, (pod, run) in listed.items():
            if run_id in self.by_id:
                state = self.by_id[run_id].state
                state.run = run
                # An earlier release may have counted the pod to another job.
                state.pod = state.pod._replace(member=pod.member)
            elif run.ended_at is None or now - run.ended_at < OLD_RUN_S:
                self.by_id[run_id] = self._begin(run_id, pod, run)
        for run_id, evidence in list(self.by_id.items()):
            state = evidence.state
            evidence.is_unlisted = run_id not in listed
            if state.ended_at is None and (evidence.is_unlisted or state.run.ended_at is not None):
                state.ended_at = now
            if state.closed and now - (state.ended_at or now) > KEPT_S:
                self.by_id.pop(run_id).remove()

    def gather(self) -> None:
        """Copy every open run's new dumps and log lines."""
        for run_id, evidence in self.by_id.items():
            if evidence.state.closed:
                continue
            try:
                self._gather_from(evidence)
                self._failing.discard(run_id)
            except Exception:  # One pod, or a full disk, must not cost the others' evidence.
                if run_id not in self._failing:
                    log.exception("cannot gather the evidence of %s", run_id)
                self._failing.add(run_id)

    def read_kernel_log(self) -> None:
        """Give every open run what the kernel has logged since it was last read for that run."""
        states = [state for state in self.states() if not state.closed]
        positions = {state.kernel_log_position for state in states}
        for position in filter(None, positions):
            at_position = [state for state in states if state.kernel_log_position == position]
            self._read_kernel_log_from(position, at_position)

    def _read_kernel_log_from(self, position: kmsg.LogPosition, states: list[RunState]) -> None:
        source = self._settings.node.kernel_log
        if states[0].boot_id != kmsg.boot_id():
            _note_kernel_problem(states, "the node rebooted while the job ran", None)
            return
        try:
            end = kmsg.end_of_log(source)
            events = kmsg.events_since(source, position, f"{states[0].pod.node}:{source}")
        except OSError as error:
            resume_at = None
            with contextlib.suppress(OSError):  # After a rotation, go on in the new file.
                resume_at = kmsg.end_of_log(source)
            _note_kernel_problem(states, error.strerror or str(error), resume_at)
            return
        for state in states:
            _add_kernel_events(state, events)
            state.kernel_log_position = end

    def _gather_from(self, evidence: RunEvidence) -> None:
        state = evidence.state
        evidence.copy_dumps(self.room, since=self._owns_dumps_since(state))
        evidence.note_first_collective()
        evidence.drop_withdrawn_stacks()
        evidence.copy_log(self._prefilter)
        if state.ended_at and time.time() - state.ended_at > LOG_SETTLES_S:
            self.read_kernel_log()
            evidence.close(self._prefilter)
        evidence.save()

    def _owns_dumps_since(self, state: RunState) -> float:
        """Return the time from which a dump in the pod's folder is this run's."""
        if not state.run.restart:
            return 0  # The first run owns every file, whatever times the pod gave them.
        previous = self.by_id.get(state.pod.run_id_before(state.run))
        previous_end = previous.state.run.ended_at if previous else None
        # Kubernetes gives times in whole seconds, so the previous run owns all of its last one.
        return max(state.run.started_at, (previous_end or 0) + 1)

    def _begin(self, run_id: str, pod: Pod, run: ContainerRun) -> RunEvidence:
        node = self._settings.node
        state = RunState(
            pod=pod._replace(runs=(), owner=None),
            run=run,
            boot_id=kmsg.boot_id(),
            links=rdma_counters.read(node.host_root),
        )
        try:
            state.kernel_log_position = kmsg.end_of_log(node.kernel_log)
        except OSError as error:
            state.kernel_problem = error.strerror or str(error)
        return RunEvidence(self.folder / run_id, state, self._settings.kubernetes)

    def _load_stored(self) -> Iterator[RunEvidence]:
        for folder in self.folder.iterdir():
            try:
                state = RunState.model_validate_json((folder / "state.json").read_bytes())
            except (OSError, ValueError):
                log.warning("%s has no usable state, and is gathered anew", folder)
                shutil.rmtree(folder, ignore_errors=True)
                continue
            yield RunEvidence(folder, state, self._settings.kubernetes)


def _add_kernel_events(state: RunState, events: list[KernelEvent]) -> None:
    known = {event.text for event in state.kernel}
    has_room = len(state.kernel) < _MAX_NONFATAL_KERNEL_EVENTS
    new = [event for event in events if event.text not in known and (event.fatal or has_room)]
    state.kernel = [*state.kernel, *new][:_MAX_KERNEL_EVENTS]


def _note_kernel_problem(
    states: list[RunState], problem: str, resume_at: kmsg.LogPosition | None
) -> None:
    for state in states:
        state.kernel_problem = problem
        state.kernel_log_position = resume_at
