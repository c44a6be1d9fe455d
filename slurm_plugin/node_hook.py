"""Slurm's Prolog and Epilog on a compute node. hooks/node.sh calls `main`.

Installed hooks name this module and pass `main` its arguments by position. They also discard every
error. So renaming either, or changing the arguments, would silently stop collection after an
upgrade.

Both hooks hold the node while they run. So they import only the standard library, and get their
settings as arguments. A detached process reads the dumps and talks to the service, unless the node
itself has a fatal fault.
"""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from triage.node import capture, job_folder

# The Prolog leaves these in the job's folder. The notes are for the agent, and are written last.
LOG_SCRIPT = "outputs.sh"
NOTES = "slurm.json"
# `srun --no-allocate`, which runs a burn-in, makes up such an id. It gets a Prolog and no Epilog.
_FIRST_ID_WITHOUT_ALLOCATION = 0xFFFF0000


class _Paths(NamedTuple):
    state_dir: Path
    kernel_log: Path
    host_root: Path


def main(
    hook: str,
    state_dir: str,
    kernel_log: str,
    host_root: str,
    with_capture: str,
    with_pulse: str = "no",
) -> None:
    """Run the hook `prolog` or `epilog`. A failure goes to syslog, and is never raised."""
    paths = _Paths(Path(state_dir), Path(kernel_log), Path(host_root))
    os.umask(0o022)
    try:
        if int(os.environ["SLURM_JOB_ID"]) >= _FIRST_ID_WITHOUT_ALLOCATION:
            return
        if hook == "prolog":
            prolog(paths, with_capture == "yes", with_pulse == "yes")
        else:
            epilog(paths)
    except Exception as error:  # Slurm discards a hook's output, and drains the node if it fails.
        import syslog

        syslog.openlog("nccl-triage")
        syslog.syslog(
            syslog.LOG_WARNING, f"{hook} of job {os.environ.get('SLURM_JOB_ID')}: {error!r}"
        )


def prolog(paths: _Paths, with_capture: bool, with_pulse: bool) -> None:
    """Make the job's folder, and leave in it what the TaskProlog and the agent will need."""
    from slurm_plugin.output_paths import output_script

    job = _job()
    folder = job_folder.begin(paths, job).parent
    (folder / LOG_SCRIPT).write_bytes(os.fsencode(output_script(os.environ)))
    if with_capture:
        _provide([capture.SOURCE], folder / "python")
    if with_pulse:
        from triage.node import pulse

        job_folder.make_for_user(folder / job_folder.PULSE_FOLDER, job)
        _provide(pulse.SOURCES, folder / "pulse_python")
    notes = {name: os.environ.get(f"SLURM_JOB_{name.upper()}", "") for name in ("comment", "sluid")}
    (folder / NOTES).touch(mode=0o600)
    (folder / NOTES).write_text(json.dumps(notes))


def _provide(sources: list[str], folder: Path) -> None:
    """Give the job its own copy, which a container can see and which no upgrade changes.

    The TaskProlog looks for the folder, so that appears only once it is complete.
    """
    draft = folder.with_name("draft")
    draft.mkdir()
    for source in map(Path, sources):
        (draft / source.name).write_bytes(source.read_bytes())
    draft.rename(folder)


def epilog(paths: _Paths) -> None:
    """End the job's folder and start its collection. After a fatal fault, wait for the drain."""
    from slurm_plugin import job_result

    part_of = os.environ.get("SLURM_HET_JOB_ID", "")
    record = job_folder.end(
        paths, _job(), job_result.has_failed(), part_of, job_result.started_at, _allows_requeue()
    )
    _detach_flush()
    if record is not None and any(event.fatal for event in record.kernel):
        import site

        site.main()  # The hook starts Python with -S, which leaves out the installed packages.
        from triage.node.upload import hold_until_drained
        from triage.settings.schema import load

        hold_until_drained(load(), record)


def _allows_requeue() -> bool:
    comment = os.environ.get("SLURM_JOB_COMMENT")
    if not comment:
        return False  # Most jobs have none, and are spared the imports.
    from slurm_plugin.job_comment import consent_in

    return consent_in(comment).requeue


def _job() -> job_folder.JobIdentity:
    """Read the job's identity from the variables that Slurm gives a hook."""
    env = os.environ
    gpus = env.get("SLURM_JOB_GPUS", "").split(",")
    return job_folder.JobIdentity(
        node=env["SLURMD_NODENAME"],
        job_id=str(int(env["SLURM_JOB_ID"])),
        restart=int(env.get("SLURM_JOB_RESTART_COUNT", 0)),
        user=env.get("SLURM_JOB_USER") or env["SLURM_JOB_UID"],
        uid=int(env["SLURM_JOB_UID"]),
        gid=int(env["SLURM_JOB_GID"]),
        gpus=tuple(map(int, gpus)) if all(map(str.isdecimal, gpus)) else (),
    )


def _detach_flush() -> None:
    """Start `nccl-triage flush` so that it outlives the hook.

    Slurm kills a hook's process group, and waits for whoever still has the hook's output open.
    """
    pipeline = 'nice "$0" -I -m triage.cli flush --retry 2>&1 | logger -t nccl-triage'
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
    arguments = ["sh", "-c", pipeline, sys.executable]
    os.posix_spawn("/bin/sh", arguments, os.environ, file_actions=quiet, setsid=True)
