"""The pulse, which runs inside each rank of a watched job. docs/watching.md describes it.

The two files in SOURCES are copied into a folder on the job's PYTHONPATH, so they can import
nothing of ours. The Slurm hooks import this package on every job to find them.
"""

import os

SOURCES = [
    os.path.join(os.path.dirname(__file__), name)
    for name in ("sitecustomize.py", "nccl_triage_pulse.py")
]

# The folder for the pulse's files, on the node's own disk. Without it the pulse does nothing.
FOLDER_VARIABLE = "NCCL_TRIAGE_PULSE_DIR"
# The process that may read the job's stacks, with its children, where Yama would forbid that.
READER_VARIABLE = "NCCL_TRIAGE_PULSE_READER"
# These two are the owner's. "0" switches the watching off, and a number lengthens the wait.
SWITCH_VARIABLE = "NCCL_TRIAGE_WATCH"
WAIT_VARIABLE = "NCCL_TRIAGE_WAIT_S"
