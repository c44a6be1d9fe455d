"""Follow one rank through its beats and its samples, and say for how long it has been quiet.

A rank is quiet once it begins no operation in any process group. But a side thread may keep one
group ticking while the main thread hangs in another. So it is also quiet since one group stopped,
if its main thread has had the same stack ever since.
"""

import math
from typing import Literal

from triage.model.snapshot import Effort, WatchedRank
from triage.model.watch_times import WatchTimes
from triage.node.watch import processes
from triage.node.watch.pulse_files import Pulse, PulseFiles
from triage.node.watch.sampling import Sample, effort_in

_STALE_AFTER_S = 4
# A short suspension of the job and of us can fill a window. These still show the time before it.
_FEWEST_SAMPLES_KEPT = 5


class TrackedRank:
    def __init__(self, files: PulseFiles, pulse: Pulse, pid: int, times: WatchTimes) -> None:
        self.files = files
        self.pulse = pulse
        self.pid = pid
        self.process: Literal["running", "stopped", "gone"] = "running"
        self.gone_at = math.inf  # When we first saw that its process had ended.
        self.samples: list[Sample] = []  # They reach back over about one window.
        self._times = times
        self._started_tick = pulse.started_tick
        # The main thread has moved on since every group that stopped before this time.
        self._main_moved_at = -math.inf

    def refresh(self, now: float) -> None:
        """Read the rank's last beat, and the state of its process."""
        if self.process == "gone":
            return
        pulse = self.files.read() or self.pulse
        if not pulse.groups and pulse.world == self.pulse.world:
            # A rank that destroys its groups, as a dying one does, has begun no operation.
            pulse = pulse.model_copy(update={"groups": self.pulse.groups})
        self.pulse = pulse
        before = self.process
        state = processes.state_of(self.pid, self._started_tick)
        if state is None:
            self.process = "gone"
            self.gone_at = now
        else:
            self.process = "stopped" if state in "Tt" else "running"
        # After a suspension, or a freeze of the whole job and of us, the wait begins anew.
        was_interrupted = self.samples and now - self.samples[-1].at > self._longest_break_s
        if self.process != before or was_interrupted:
            self.samples = []
        self.samples = [sample for sample in self.samples if sample.at > self.quiet_since]

    @property
    def quiet_since(self) -> float:
        moved_at = [group.moved_at for group in self.pulse.groups.values()]
        unexplained = (stop for stop in moved_at if stop > self._main_moved_at)
        return min(unexplained, default=self._last_move)

    @property
    def _last_move(self) -> float:
        return max((group.moved_at for group in self.pulse.groups.values()), default=self.pulse.at)

    def is_in_a_lull(self, now: float) -> bool:
        has_peers = self.pulse.world_size > 1
        return has_peers and self.process != "gone" and now - self.quiet_since >= self._times.lull_s

    def add_sample(self, sample: Sample) -> None:
        stacks = [earlier.main_stack for earlier in self.samples if earlier.main_stack]
        has_moved_on = bool(stacks and sample.main_stack) and sample.main_stack != stacks[-1]
        if has_moved_on or not (stacks or sample.main_stack):
            self._main_moved_at = sample.at - self._times.lull_s
        self.samples.append(sample)
        window_start = sample.at - self._times.window_s
        while len(self.samples) > _FEWEST_SAMPLES_KEPT and self.samples[1].at <= window_start:
            del self.samples[0]

    def effort(self, now: float, wait_s: float) -> Effort | None:
        """Return what the rank has done lately, if it has been quiet for the whole wait."""
        if now - self.quiet_since < wait_s or not self.samples or self.has_lost_its_pulse:
            return None
        effort = effort_in(self.samples)
        return effort if effort.span_s >= self._times.window_s else None

    def as_watched(self, now: float, wait_s: float) -> WatchedRank:
        return WatchedRank(
            rank=self.pulse.rank,
            process=self.process,
            quiet_s=max(now - self.quiet_since, 0),
            effort=self.effort(now, wait_s),
            any_operation_s=max(now - self._last_move, 0),
            holds_gil=self._holds_gil,
            age_s=processes.age_s(self._started_tick),
        )

    @property
    def has_lost_its_pulse(self) -> bool:
        """Whether the beats have ended for no reason of the rank's own, as on a full disk.

        The rank then looks quiet whatever it does.
        """
        return self._is_stale and self.process == "running" and not self._holds_gil

    @property
    def _is_stale(self) -> bool:
        return bool(self.samples) and self.samples[-1].at - self.pulse.at > _STALE_AFTER_S

    @property
    def _holds_gil(self) -> bool:
        since_last_beat = [s for s in self.samples if s.at > self.pulse.at + _STALE_AFTER_S / 2]
        is_always_held = all(sample.gil_is_held for sample in since_last_beat)
        return self._is_stale and self.process == "running" and is_always_held

    @property
    def _longest_break_s(self) -> float:
        return max(self._times.window_s, 30)
