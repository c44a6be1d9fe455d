"""End a job whose hang is confirmed, for `run --on-hang end`."""

import contextlib
import signal
import time

import psutil

_TIME_TO_EXIT_S = 15


def end_job(launcher_pid: int) -> None:
    """Ask the launcher and all under it to end, and kill what does not. Nothing is reaped here."""
    with contextlib.suppress(psutil.Error):
        launcher = psutil.Process(launcher_pid)
        processes = [launcher, *launcher.children(recursive=True)]
        _send(processes, signal.SIGTERM)
        _send(processes, signal.SIGCONT)  # A stopped rank takes no signal until then.
        deadline = time.monotonic() + _TIME_TO_EXIT_S
        while any(map(_lives, processes)) and time.monotonic() < deadline:
            time.sleep(0.1)
        _send(processes, signal.SIGKILL)


def _send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)  # psutil refuses if the pid has been reused.


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
