"""The service's only source of time. Context holds it, so that a test can pass in its own."""

import time

DAY_S = 86400


class Clock:
    def now(self) -> float:
        """Return the seconds since 1970. Every stored time is on this scale."""
        return time.time()

    def monotonic(self) -> float:
        """Return seconds on a scale that never jumps, for intervals that are not stored."""
        return time.monotonic()

    def thread_cpu_s(self) -> float:
        """Return the processor time that the calling thread has used."""
        return time.thread_time()
