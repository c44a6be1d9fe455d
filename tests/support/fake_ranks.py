"""Ranks with the real pulse, and a few lines in torch's place, so that they start at once."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

from tests.support.command import SAMPLES
from triage.node import pulse

PYTHON = os.environ.get("PULSE_PYTHON", sys.executable)  # To try another release.
DUMP = SAMPLES / "stuck-loader/nccl_trace_rank_2"
FAKE_TORCH = {
    "torch/__init__.py": f"""
import types
_lazy_modules = {{"_inductor"}}
def dump():
    with open({str(DUMP)!r}, "rb") as file:
        return file.read()
_C = types.SimpleNamespace(_distributed_c10d=types.SimpleNamespace(_dump_fr_trace=dump))
import torch.distributed.distributed_c10d, torch.nn
""",
    "torch/nn.py": "",
    "torch/distributed/distributed_c10d.py": """
import os, types
class Group:
    _device_types = ["cpu"]
    def __init__(self, name):
        self.count = 0
        _world.pg_names[self] = name
    def _get_backend(self, device): return self
    def _get_sequence_number_for_group(self): return self.count
_world = types.SimpleNamespace(pg_names={}, pg_backend_config={})
def _update_default_pg(group): pass
def _get_default_store(): return types.SimpleNamespace(port=int(os.environ.get("PORT", 29500)))
def get_rank(): return int(os.environ.get("RANK", 2))
def get_world_size(): return 4
def init():
    group = Group("0")
    _update_default_pg(group)
    return group
""",
}
START = """
import ctypes, os, signal, sys, threading, time, torch
c10d = torch.distributed.distributed_c10d
world = c10d.init()
"""


class FakeRanks:
    def __init__(self, root):
        self.root = root
        self.folder = root / "pulse"
        self._started = []
        for name, text in FAKE_TORCH.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        self.folder.mkdir()
        (root / "python").mkdir()
        for source in pulse.SOURCES:
            shutil.copy(source, root / "python")

    def start(self, script, start=START, **env):
        path = self.root / f"job{len(self._started)}.py"
        path.write_text(start + script)
        env = {"PYTHONPATH": f"{self.root}/python", pulse.FOLDER_VARIABLE: str(self.folder), **env}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        rank = subprocess.Popen([PYTHON, path], env=env, text=True, process_group=0, **pipes)
        self._started.append(rank)
        return rank

    def run(self, script, **options):
        """Return a script's exit code, its output and its errors."""
        rank = self.start(script, **options)
        output = rank.communicate(timeout=60)
        return rank.returncode, *output

    def stop(self):
        for rank in self._started:
            if rank.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(rank.pid, signal.SIGKILL)
                rank.communicate()
