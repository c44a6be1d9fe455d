import contextlib
import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import eventually

RUN = [sys.executable, "-m", "triage.cli", "run"]


class Run:
    """One `nccl-triage run`, whose output goes to files unless the test says otherwise."""

    def __init__(self, folder, name, arguments, env, options):
        self.out = folder / "out"
        self._files = {stream: folder / f"{name}.{stream}" for stream in ("stdout", "stderr")}
        with contextlib.ExitStack() as stack:
            streams = {s: stack.enter_context(open(path, "wb")) for s, path in self._files.items()}
            self.process = subprocess.Popen(
                [*RUN, "--out", self.out, *map(str, arguments)],
                cwd=folder,
                env=os.environ | {"TMPDIR": str(folder)} | env,
                start_new_session=True,
                **({"stdin": subprocess.DEVNULL} | streams | options),
            )

    @property
    def stdout(self):
        return self._files["stdout"].read_bytes()

    @property
    def stderr(self):
        return self._files["stderr"].read_text()

    def wait(self):
        return self.process.wait(120)

    def verdict(self):
        path = self.out / "verdict.json"
        return json.loads(path.read_text()) if path.exists() else None

    def verdict_once(self, state):
        def has_come():
            verdict = self.verdict()
            return verdict if verdict and verdict["state"] == state else None

        return eventually(has_come)

    def kill_all(self):
        if self.process.poll() is None:
            run = psutil.Process(self.process.pid)
            for process in [run, *run.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self.process.wait()


@pytest.fixture
def start(tmp_path):
    runs = []

    def start(*arguments, env=None, **options):
        runs.append(Run(tmp_path, f"run{len(runs)}", arguments, env or {}, options))
        return runs[-1]

    yield start
    for run in runs:
        run.kill_all()
        print(run.stderr[-3000:])
