"""Pass our variables through sshd, by way of which mpirun starts the ranks in an MPI job's workers.

sshd gives each session an empty environment, so the container's own variables never reach a rank.
Having the launcher forward them is not safe. Open MPI aborts a job that uses both `-x` and
`mca_base_env_list`, and we cannot see which of them a job uses. So each worker's sshd sets them.
"""

from collections.abc import Iterable
from pathlib import PurePosixPath

from k8s_operator.kube.client import Json

# It holds the argument for sshd's `-o`. A script that starts sshd can use it too.
OPTION_VARIABLE = "NCCL_TRIAGE_SSHD_OPTION"

# sshd starts as it would have if it refuses the option, as it does before OpenSSH 7.8. Likewise if
# the job has a SetEnv of its own, since sshd takes only the first.
_START = f"""\
if ! "$0" -T "$@" 2>/dev/null | grep -qi '^setenv ' &&
    "$0" -t -o "${OPTION_VARIABLE}" "$@" 2>/dev/null
then
    exec "$0" -o "${OPTION_VARIABLE}" "$@"
fi
exec "$0" "$@"
"""


def is_command_of(container: Json) -> bool:
    """Return whether the container's command is sshd itself, as it is until we wrap it."""
    command = container.get("command") or [""]
    return PurePosixPath(command[0]).name == "sshd"


def option_variable(passed: Iterable[str]) -> Json:
    """Return the variable that holds sshd's option. It must follow those that it passes on."""
    assignments = " ".join(f'"{name}=$({name})"' for name in passed)  # The kubelet expands these.
    return {"name": OPTION_VARIABLE, "value": f"SetEnv={assignments}"}


def wrapped(command: list[str]) -> list[str]:
    """Return a command that starts this sshd with our option."""
    return ["/bin/sh", "-c", _START, *command]
