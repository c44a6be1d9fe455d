"""nccl-triage: load the pulse, and then the `sitecustomize` that this one hides.

To switch it off, set NCCL_TRIAGE_WATCH=0. Every Python program of a job runs this file, however
old that Python is. So it has no functions, and no syntax that Python 2.7 lacks.
"""

import os
import sys

if __name__ in ("sitecustomize", "usercustomize"):
    _folder = os.environ.get("NCCL_TRIAGE_PULSE_DIR")
    _is_wanted = _folder and os.environ.get("NCCL_TRIAGE_WATCH") != "0"
    if _is_wanted and sys.version_info >= (3, 9) and sys.platform == "linux":
        try:  # noqa: SIM105
            __import__("nccl_triage_pulse").install(_folder)
        except Exception:
            pass  # The job matters more.

    # Leave the path as it would have been.
    _here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
    _this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as _error:
        if getattr(_error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _this_module)
