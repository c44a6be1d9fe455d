"""A rank without torch, which is stuck from the start. Usage: fake_rank.py [PULSE_FOLDER].

With a folder, it writes pulses as triage/node/pulse does, and answers each request for a dump.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

PR_SET_NAME = 15


def pulse_of(pid, rank, since):
    started_tick = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
    fields = {"format_version": 1, "rank": rank, "world_size": 4, "store": "29500"}
    fields |= {"wait": "", "pid": pid, "thread_id": 0, "started_tick": started_tick}
    return json.dumps({**fields, "at": time.monotonic(), "groups": {"0": [7, since]}})


def beat(folder):
    ctypes.CDLL(None).prctl(PR_SET_NAME, b"pt_gloo_runloop")
    main = threading.main_thread().ident
    while sys._current_frames()[main].f_code.co_name != "load_batch":
        time.sleep(0.001)
    print(os.getpid(), flush=True)
    since = time.monotonic()
    while True:
        if folder:
            stem = f"{folder}/{os.getpid()}"
            Path(f"{stem}.partial").write_text(
                pulse_of(os.getpid(), int(os.environ["RANK"]), since)
            )
            os.replace(f"{stem}.partial", f"{stem}.pulse")
            with contextlib.suppress(FileNotFoundError):
                os.replace(f"{stem}.request", f"{stem}.dump")
        time.sleep(0.2)


def load_batch():
    time.sleep(600)


def go_on(*_):
    print("went on", flush=True)
    time.sleep(600)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, go_on)
    threading.Thread(target=beat, args=[sys.argv[1:] and sys.argv[1]], daemon=True).start()
    load_batch()
