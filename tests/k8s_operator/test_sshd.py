"""The wrapped command, with a real sshd that prints its configuration in place of listening."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from k8s_operator import sshd
from tests.k8s.images import CACHE

PROGRAMS = CACHE / "mpi/bin"
pytestmark = pytest.mark.skipif(
    not (PROGRAMS / "sshd").exists(), reason="OpenSSH is not installed; `make test` installs it"
)


@pytest.mark.parametrize(
    ("own_config", "value", "expected"),
    [
        ("", "/a path", ["OURS=/a path"]),
        ("SetEnv THEIRS=1", "1", ["THEIRS=1"]),
        ("", 'an open "quote', []),
    ],
    ids=["accepted", "the job has its own SetEnv", "refused"],
)
def test_sshd_starts_whether_or_not_it_can_take_our_variables(own_config, value, expected):
    variable = sshd.option_variable(["OURS"])
    env = {variable["name"]: variable["value"].replace("$(OURS)", value), "PATH": "/usr/bin:/bin"}
    user = "nobody" if os.geteuid() == 0 else None  # As root, sshd needs a user of its own.

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        run = functools.partial(subprocess.check_output, cwd=folder, env=env, user=user, text=True)
        run([PROGRAMS / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"])
        Path(folder, "config").write_text(f"HostKey {folder}/key\nPort 2222\n{own_config}\n")
        Path(folder, "config").chmod(0o644)
        lines = run(sshd.wrapped([PROGRAMS / "sshd", "-T", "-f", "config"])).splitlines()

    assert "port 2222" in map(str.lower, lines)
    set_env = {line.split(" ", 1)[1] for line in lines if line.lower().startswith("setenv ")}
    assert set_env == set(expected)
