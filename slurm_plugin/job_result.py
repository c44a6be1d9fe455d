"""What the Epilog can learn about a job beyond its identity: how it ended, and when it began.

The Epilog imports this on every job, so it loads only the standard library.
"""

import os
from pathlib import Path

_MAX_INCLUDE_DEPTH = 8


def has_failed() -> bool | None:
    """Return whether the job or one of its steps failed, or None if Slurm does not say."""
    codes = [os.environ.get(f"SLURM_JOB_{name}") for name in ("EXIT_CODE", "DERIVED_EC")]
    if any(code not in ("0", None) for code in codes):
        return True
    if None in codes or _runs_in_job(Path(os.environ.get("SLURM_CONF", os.devnull))):
        return None
    return False


def started_at() -> float | None:
    """Return when the job began, or None if Slurm does not say."""
    given = os.environ.get("SLURM_JOB_START_TIME") or _ask_slurmctld()  # It is new in 23.02.
    return float(given) if given.isdecimal() else None


def _ask_slurmctld() -> str:
    import site

    site.main()  # The hook starts Python with -S, which leaves out the installed packages.
    from slurm_plugin.scontrol import squeue
    from triage.util.errors import TriageError

    job_id = os.environ["SLURM_JOB_ID"]
    try:
        listed = squeue("--states=all", f"--jobs={job_id}", "--format=%A %S")
    except TriageError:
        return ""
    # The id of an array, or of a heterogeneous job, also lists its other members.
    starts = dict(line.partition(" ")[::2] for line in listed.splitlines())
    return starts.get(job_id, "")


def _runs_in_job(conf: Path, depth: int = 0) -> bool:
    """Return whether slurm.conf has PrologFlags=RunInJob, under which both codes are always 0."""
    try:
        lines = conf.read_text(errors="replace").splitlines()
    except OSError:
        return False
    for line in lines:
        setting = line.partition("#")[0].strip()
        if setting.lower().startswith("prologflags") and "runinjob" in setting.lower():
            return True
        word, _, included = setting.replace("\t", " ").partition(" ")
        is_include = word.lower() == "include" and depth < _MAX_INCLUDE_DEPTH
        if is_include and _runs_in_job(conf.parent / included.strip(), depth + 1):
            return True
    return False
