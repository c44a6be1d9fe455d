"""Work out the files of `srun --label --output=rank-%t.log`, from srun's command line.

To put labels on the lines, slurmstepd writes such files itself. It runs as root, so the user cannot
see what it has open.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping

_SYMBOL = re.compile(r"%(\d*)(.)", re.DOTALL)
_ONE_FOR_EACH_TASK_OR_NODE = re.compile(r"%\d*[tnN]")
_OUTPUT_OPTIONS = {"-o": "--output", "-e": "--error"}


def globs(arguments: list[str], env: Mapping[str, str], work_dir: str) -> list[str]:
    """Return a glob for each pattern whose files slurmstepd writes."""
    if not ({"-l", "--label"} & set(arguments) or "SLURM_LABELIO" in env):
        return []
    patterns = [*_patterns(arguments), env.get("SRUN_OUTPUT", ""), env.get("SRUN_ERROR", "")]
    return [
        os.path.join(glob.escape(work_dir), _as_glob(pattern, env))
        for pattern in dict.fromkeys(patterns)
        if _ONE_FOR_EACH_TASK_OR_NODE.search(pattern)
    ]


def appends(arguments: list[str], env: Mapping[str, str]) -> bool:
    given = re.search(r"--open-mode[= ](.)", " ".join(arguments))
    mode = given[1] if given else env.get("SLURM_OPEN_MODE", "")
    return mode.lower().startswith("a")


def _patterns(arguments: list[str]) -> Iterator[str]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        for short, long in _OUTPUT_OPTIONS.items():
            if argument in (short, long):
                yield following
            elif argument.startswith((short, f"{long}=")):
                yield argument.removeprefix(f"{long}=").removeprefix(short)


def _as_glob(pattern: str, env: Mapping[str, str]) -> str:
    """Fill in what is the same for the whole job, and leave the rest open."""
    job_id = env.get("SLURM_JOB_ID", "")
    numbers = {
        "j": job_id,
        "J": job_id,
        "A": env.get("SLURM_ARRAY_JOB_ID", job_id),
        "a": env.get("SLURM_ARRAY_TASK_ID", ""),
    }

    def expanded(symbol: re.Match[str]) -> str:
        width, letter = symbol.groups()
        if number := numbers.get(letter):
            padded = glob.escape(number.zfill(min(int(width[:3] or 0), 10)))
            return f"{padded}.[0-9]*" if letter == "J" else padded
        if letter == "%":
            return "%"
        return "[0-9]*" if letter in "tns" else "*"

    return _SYMBOL.sub(expanded, glob.escape(pattern))
