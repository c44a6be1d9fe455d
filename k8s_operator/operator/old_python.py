"""nccl-triage: give a Python that is too old for the capture module its user base back.

The webhook points PYTHONUSERBASE at a read-only folder, from which Python 3.9 and later load the
capture module. An older Python, from 2.7 on, loads this file from there as `usercustomize`.
Without it, `~/.local` would not be on its path, and `pip install --user` would fail.
"""

import os
import site
import sys
import sysconfig

if __name__ == "usercustomize":
    os.environ.pop("PYTHONUSERBASE", None)
    site.USER_BASE = os.path.expanduser("~/.local")
    site.USER_SITE = None
    sysconfig.get_config_vars()["userbase"] = site.USER_BASE

    # The user's packages take this folder's place, which is ahead of the system's.
    position = sys.path.index(os.path.dirname(__file__))
    later = sys.path[position + 1 :]
    del sys.path[position:]
    site.addusersitepackages(set())
    sys.path.extend(later)

    # Load the user's own module of this name, which this one has hidden.
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this_module
