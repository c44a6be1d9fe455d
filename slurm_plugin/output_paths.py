"""Work out the files that a batch job writes its output to, from `sbatch --output` patterns.

Only the Prolog is told the patterns, and only the TaskProlog the job's name and array ids. So the
Prolog writes each pattern as a shell word, and the TaskProlog evaluates it as the user.
"""

import re
import shlex
from collections.abc import Mapping

_DEFAULT = (
    'slurm-"${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}".out'
)
# What each `%` symbol of a pattern stands for, in the shell's words.
_TEXTS = {
    "x": '"$SLURM_JOB_NAME"',
    "u": '"$SLURM_JOB_USER"',
    "N": '"$SLURMD_NODENAME"',
    "s": "batch",
    "S": '"$SLURM_JOB_SLUID"',
}
_NUMBERS = {
    "j": "$SLURM_JOB_ID",
    "J": "$SLURM_JOB_ID",
    "A": "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
    "a": "${SLURM_ARRAY_TASK_ID:-4294967294}",  # Slurm puts this number if it is no array.
    "n": "0",
    "t": "0",
    "b": "$((${SLURM_ARRAY_TASK_ID:-4294967294} % 10))",
    "r": "${SLURM_RESTART_COUNT:-0}",
}
# What each release of Slurm does not know, and so leaves as it is. The newest release is first.
_UNKNOWN_SYMBOLS = ("", "rS", "brS")


def output_script(env: Mapping[str, str]) -> str:
    """Return a script that calls the shell function `output` with each of the job's files.

    Where releases of Slurm differ over a pattern, it gives the name that each would make.
    """
    work_dir = shlex.quote(env.get("SLURM_JOB_WORK_DIR", "") + "/")
    stdout = env.get("SLURM_JOB_STDOUT")
    stderr = env.get("SLURM_JOB_STDERR")
    words = [] if stdout else [work_dir + _DEFAULT]
    for pattern in dict.fromkeys(filter(None, (stdout, stderr))):
        folder = "" if pattern.startswith("/") else work_dir
        words += [folder + _shell_word(pattern, unknown) for unknown in _UNKNOWN_SYMBOLS]
    return "".join(f"output {word}\n" for word in dict.fromkeys(words))


def _shell_word(pattern: str, unknown_symbols: str) -> str:
    if "\\" in pattern:  # To Slurm, a backslash anywhere switches all replacement off.
        return shlex.quote(pattern.replace("\\", ""))
    pieces = re.findall(r"%\d*.|[^%]+|%", pattern, re.DOTALL)
    return "".join(
        shlex.quote(piece) if piece[-1] in unknown_symbols else _shell_piece(piece)
        for piece in pieces
    )


def _shell_piece(piece: str) -> str:
    """Translate plain text, or one symbol such as `%j` or `%4a`, which pads with zeros."""
    width, symbol = piece[1:-1], piece[-1]
    if piece.startswith("%") and symbol in _NUMBERS:
        return f'"$(printf %0{min(int(width[:3] or 1), 10)}d "{_NUMBERS[symbol]}")"'
    if piece.startswith("%") and symbol in _TEXTS:
        return _TEXTS[symbol]
    return shlex.quote("%" if piece == "%%" else piece)
