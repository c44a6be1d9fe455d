"""Record a watcher's snapshot of each job in stuck.py, into tests/data/live.

Run `python -m tests.jobs.record_live [NAME...]`. It needs torch. The tests find lines by their
marks in stuck.py, so record every job again after moving a line there.
"""

import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from triage.diagnosis.live.effort import is_working
from triage.model.watch_times import WatchTimes
from triage.node import pulse
from triage.node.watch.watcher import Watcher
from triage.node.watch.world import Place

HERE = Path(__file__).parent
RECORDED = HERE.parent / "data" / "live"
WAIT_S = 5
TIME_LIMIT_S = 180
# Where this machine keeps the code, and where the recordings say that it was.
FOLDERS = {
    sysconfig.get_path("purelib"): "/opt/venv/lib/python3.11/site-packages",
    sysconfig.get_path("stdlib"): "/usr/lib/python3.11",
    str(HERE): "/srv/job",
}


def record(name, folder):
    variables = {
        "PYTHONPATH": os.path.dirname(pulse.SOURCES[0]),
        pulse.FOLDER_VARIABLE: folder,
        "TORCH_FR_BUFFER_SIZE": "2000",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-W", "ignore", HERE / "stuck.py", name]
    job = subprocess.Popen(command, env=os.environ | variables, cwd=folder, start_new_session=True)
    try:
        snapshot = settled_snapshot(Path(folder))
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    snapshot.world = f"{snapshot.world_size}/store/0"  # The real name has the store's path.
    text = snapshot.model_dump_json()
    for real, shown in FOLDERS.items():
        text = text.replace(real, shown)
    (RECORDED / f"{name}.json").write_text(text + "\n")


def settled_snapshot(folder):
    """Return the first snapshot whose window no longer covers the start of the job."""
    watcher = Watcher(folder, Place("n1"), WatchTimes(WAIT_S), lambda _: True)
    deadline = time.monotonic() + TIME_LIMIT_S
    while time.monotonic() < deadline:
        for snapshot in watcher.step():
            still = [rank.quiet_s for rank in snapshot.ranks if not is_working(rank)]
            if still and min(still) > 2.5 * WAIT_S:
                return snapshot
        time.sleep(watcher.interval_s)
    raise TimeoutError("no rank went quiet")


def main(names):
    # Importing the jobs would start torch's threads, and a watcher's process may have none.
    every_job = re.findall(r"^@job.*\ndef (\w+)", (HERE / "stuck.py").read_text(), re.MULTILINE)
    for name in names or every_job:
        with tempfile.TemporaryDirectory() as folder:
            record(name, folder)
        print(name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
