"""nccl-triage: load the pulse by way of PYTHONUSERBASE, and give Python its own user base back.

Python loads this file as `usercustomize` from a read-only folder that the webhook has added. It
only lines up two more modules of that name. Each does its work, steps aside and imports the next.
The first is the pulse's loader. The second puts `~/.local` back on the path: that is the capture
module where it is on, and otherwise the module that does so for old Pythons.
"""

import os
import sys

if __name__ == "usercustomize":
    base = os.environ["PYTHONUSERBASE"]
    here = os.path.dirname(__file__)
    with_capture = os.path.join(os.path.dirname(base), os.path.relpath(here, base))
    without_capture = os.path.join(base, "lib/python3.8/site-packages")
    has_capture = "NCCL_TRIAGE_CAPTURE_PREFIX" in os.environ and os.path.isdir(with_capture)
    is_capturing = has_capture and os.environ.get("NCCL_TRIAGE_CAPTURE") != "0"

    position = sys.path.index(here)
    sys.path[position : position + 1] = [base, with_capture if is_capturing else without_capture]
    del sys.modules[__name__]
    try:
        __import__(__name__)
    finally:
        # The module for old Pythons removes it, but the ranks that this process starts need it.
        os.environ["PYTHONUSERBASE"] = base
