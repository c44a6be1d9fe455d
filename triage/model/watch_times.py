"""The times by which a running job is watched. All of them follow from one, the wait."""

from typing import NamedTuple

DEFAULT_WAIT_S = 15.0
SHORTEST_WAIT_S = 2.0
LONGEST_WAIT_S = 86400.0


class WatchTimes(NamedTuple):
    wait_s: float = DEFAULT_WAIT_S  # A rank that has been quiet for this long may be stuck.

    @property
    def lull_s(self) -> float:
        """Sampling begins once a process group has been quiet for this long."""
        return self._usual_wait_s / 5

    @property
    def window_s(self) -> float:
        """Whether a rank works is measured over this time."""
        return self._usual_wait_s - self.lull_s

    @property
    def sample_every_s(self) -> float:
        return self.window_s / 7

    @property
    def missed_after_s(self) -> float:
        """A rank whose process has ended counts as gone after this long.

        When a job is cancelled, a rank that is blocked in a collective outlives the others. By
        default, Slurm, Kubernetes and torchrun kill it 30 s later. No alarm should come before.
        """
        return self.wait_s + 2 * min(self.wait_s, DEFAULT_WAIT_S)

    @property
    def confirm_s(self) -> float:
        """A hang is confirmed if it still stands this long after the first alarm.

        A false alarm costs one message, but to end a healthy job costs far more.
        """
        return 5 * min(self.wait_s, DEFAULT_WAIT_S)

    @property
    def forgotten_after_s(self) -> float:
        """A watcher forgets a world whose ranks have all been gone for this long.

        Until then the other nodes' ranks may wait for them, and that hang must first be confirmed.
        """
        return 12 * self.wait_s

    @property
    def _usual_wait_s(self) -> float:
        """A wait of an hour is not measured over most of an hour, but over a minute."""
        return min(self.wait_s, 75)
