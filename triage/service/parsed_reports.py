"""Keep the reports that intake has parsed, so that the analysis need not parse them again.

The database has every report. One that is not kept here, as after a restart or when another replica
took it in, is parsed from there.
"""

import math
import threading
from collections import OrderedDict
from typing import NamedTuple

import psutil

from triage.model.node_report import NodeReport
from triage.service.clock import Clock

# A hostile report can take a hundred times its text's size once it is parsed. So the limit is on
# the memory that the process really has, and not on the reports' sizes.
MOST_RESIDENT_BYTES = 600_000_000
KEPT_S = 120
_MEASURED_EVERY_S = 0.02  # Measuring costs as much as parsing, and little is parsed in this time.


class _Kept(NamedTuple):
    report: NodeReport
    until: float


class ParsedReports:
    """Reports by their compressed bodies, so an amended report is never taken for the old one."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._process = psutil.Process()
        self._resident_bytes = 0
        self._measure_at = -math.inf
        self._lock = threading.Lock()
        self._kept: OrderedDict[bytes, _Kept] = OrderedDict()  # The oldest comes first.

    def keep(self, body: bytes, report: NodeReport) -> bool:
        """Keep a report if an analysis is likely to follow and there is room, and say if so."""
        if not (report.notable and self._has_room()):
            return False
        with self._lock:
            kept = self._kept.setdefault(body, _Kept(report, self._clock.monotonic() + KEPT_S))
        return kept.report is report

    def take(self, body: bytes) -> NodeReport | None:
        """Hand a report over. That happens only once, because merging changes the report."""
        with self._lock:
            kept = self._kept.pop(body, None)
        return kept.report if kept else None

    def forget_old(self) -> None:
        """Let go of the reports that no analysis has come for."""
        now = self._clock.monotonic()
        with self._lock:
            while self._kept and next(iter(self._kept.values())).until <= now:
                self._kept.popitem(last=False)

    def _has_room(self) -> bool:
        now = self._clock.monotonic()
        if now >= self._measure_at:
            self._resident_bytes = self._process.memory_info().rss
            self._measure_at = now + _MEASURED_EVERY_S
        return self._resident_bytes < MOST_RESIDENT_BYTES
