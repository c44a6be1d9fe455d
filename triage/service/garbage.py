"""Free what a large diagnosis leaves behind, before the next one begins.

A diagnosis links ranks and groups in cycles, so only the garbage collector can free it. By then its
objects are old, and Python seldom collects those. Several large jobs would then be in memory at
once, though each has long had its verdict.
"""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Python counts its small objects as blocks. This many take about 100 MB.
LEAST_BLOCKS = 1_000_000


class Garbage:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._diagnoses = 0  # Those in progress.
        self._blocks_in_use = sys.getallocatedblocks()

    @contextmanager
    def collected_after(self) -> Iterator[None]:
        """Wrap a diagnosis. Of several that overlap, the last to end collects for them all."""
        with self._lock:
            self._diagnoses += 1
        try:
            yield
        finally:
            with self._lock:
                self._diagnoses -= 1
                if not self._diagnoses:
                    self._collect_if_much()

    def _collect_if_much(self) -> None:
        """Run a full collection if the process has grown by much since the last one.

        A collection looks at all that is in use too. So the more that is, the longer it waits.
        """
        blocks = sys.getallocatedblocks()
        self._blocks_in_use = min(self._blocks_in_use, blocks)
        if blocks - self._blocks_in_use > max(LEAST_BLOCKS, self._blocks_in_use // 2):
            gc.collect()
            self._blocks_in_use = sys.getallocatedblocks()
