"""Build our image from the Containerfile, offline, on the base that install.sh keeps."""

import hashlib
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.command import REPOSITORY

CACHE = Path("/var/cache/nccl-triage-tests")
IMAGE, PAUSE, BASE = (f"localhost/{name}:test" for name in ("nccl-triage", "pause", "base"))


def build(folder, source=REPOSITORY, tag=IMAGE):
    """Leaves an archive of each image that the nodes need in the folder."""
    store = ["--root", folder / "store", "--runroot", folder / "run", "--storage-driver", "overlay"]

    def buildah(*arguments):
        done = subprocess.run(["buildah", *store, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout.strip()

    for name, files, at in ((BASE, CACHE / "base", "/"), (PAUSE, "/bin/busybox", "/sleep")):
        container = buildah("from", "scratch")
        buildah("add", container, files, at)
        if name == PAUSE:
            buildah("config", "--entrypoint", '["/sleep", "2000000000"]', container)
        buildah("commit", "--rm", container, name)
    buildah(
        *("build", "--pull-never", "--isolation=chroot", f"--tag={tag}"),
        *(f"--build-arg=BASE={BASE}", f"--volume={_wheels(source)}:/wheels:ro"),
        "--build-arg=PIP_OPTIONS=--no-index --find-links /wheels",
        *(f"--file={source}/deploy/Containerfile", source),
    )
    for index, name in enumerate((PAUSE, tag)):
        buildah("push", name, f"docker-archive:{folder}/{index}.tar:{name}")
    subprocess.run(["umount", folder / "store/overlay"], capture_output=True)


def _wheels(source):
    project = tomllib.loads((source / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    wanted += extras["kubernetes"] + extras["postgres"]
    folder = CACHE / f"wheels-{hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]}"
    if not (folder / "ready").exists():
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
        for_base = ["--only-binary=:all:", "--python-version=3.11"]
        subprocess.run([*download, *for_base, *wanted], check=True, capture_output=True)
        (folder / "ready").touch()
    return folder
