"""`python -m benchmarks.live.jobs NAME` is what a launcher runs, as it would `train.py`."""

import sys

from benchmarks.live.jobs.launch import main

main(sys.argv[1])
