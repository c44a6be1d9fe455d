"""Start the job, pass signals to it, and keep the helpers alive until it ends.

The job stays in our process group, so a terminal and a scheduler treat it as they would without us.
The job waits while this module loads, so the helpers import what they need after their fork.
"""

import contextlib
import errno
import os
import signal
import time
from functools import partial

from triage.run import out_folder
from triage.run.plan import Plan
from triage.run.process.environment import environment_for
from triage.run.process.helper_process import fork_helper
from triage.run.process.job_end import HANG_IS_CONFIRMED, JobEnd
from triage.run.process.output import Channel, open_channels
from triage.run.process.witness import Witness
from triage.run.terminal import say

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
# A scheduler can be told to warn a job with any of these.
_WARNINGS = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGURG}
_PASSED_ON = {*_ENDING, *_WARNINGS, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD, signal.SIGWINCH}
_MOST_WATCHERS = 5
_WAIT_FOR_A_DAEMONS_OUTPUT_S = 1
_POST_MORTEM_TIME_LIMIT_S = 300
_CLEARING_UP_TIME_LIMIT_S = 60  # After a job that went well.
# A shell's exit codes for a command that it cannot start.
_NOT_FOUND = 127
_NOT_RUNNABLE = 126


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._relays: dict[int, Channel] = {}  # By pid.
        self._watcher: int | None = None
        self._watchers_started = 0
        self._was_signalled = False
        self._was_ended_by_us = False

    def run(self) -> JobEnd:
        """Run the job to its end. Our signals stay blocked afterwards."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit codes are lost.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        channels = open_channels()
        try:
            job = self._start_job(channels, mask)
        except OSError as error:
            say(f"cannot run {self._plan.command[0]}: {error.strerror}")
            out_folder.remove_if_empty(self._plan)
            return JobEnd(_NOT_FOUND if error.errno == errno.ENOENT else _NOT_RUNNABLE)
        for channel in channels:
            os.close(channel.jobs_end)
            self._start_relay(channel)
        self._start_watcher()
        exit_code = self._wait_for(job)
        _kill(self._watcher)
        self._drain_output()
        end = JobEnd(exit_code, self._was_signalled, self._was_ended_by_us)
        self._give_last_verdict(end)
        return end

    def _start_job(self, channels: list[Channel], mask: set[int | signal.Signals]) -> int:
        redirections = [
            (os.POSIX_SPAWN_DUP2, channel.jobs_end, descriptor)
            for channel in channels
            for descriptor in channel.descriptors
        ]
        env = environment_for(self._plan, os.environ)
        spawn = partial(
            os.posix_spawnp,
            file_actions=redirections,
            setsigmask=mask,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],  # Python has made us ignore these.
        )
        program, *arguments = self._plan.command
        try:
            return spawn(program, [program, *arguments], env)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        # It may be a script with no `#!` line, which a shell knows how to run.
        return spawn("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', program, *arguments], env)

    def _wait_for(self, job: int) -> int:
        """Return the job's exit code, or minus the signal that ended it."""
        witness = Witness()
        while (exit_code := _exit_code_of(job)) is None:
            number = signal.sigwait(_AWAITED)
            if number == signal.SIGCHLD:
                self._replace_dead_relays()
                self._heed_watcher(job)
            elif number == signal.SIGWINCH:
                for channel in self._relays.values():
                    channel.copy_window_size()
            else:
                is_ignored = signal.getsignal(number) == signal.SIG_IGN  # As under nohup.
                self._was_signalled |= number in _ENDING and not is_ignored
                # A job such as `timeout` leaves our process group, and so misses a Ctrl-C.
                if not witness.also_got(number) or os.getpgid(job) != os.getpgrp():
                    os.kill(job, number)
        witness.dismiss()
        return exit_code

    def _start_relay(self, channel: Channel) -> None:
        relay = partial(channel.relay, self._plan.scratch)
        its_ends = [channel.our_end, channel.descriptors[0]]
        if pid := fork_helper("copying the job's output", relay, keep_open=its_ends):
            self._relays[pid] = channel

    def _replace_dead_relays(self) -> None:
        """We hold each channel open too, so the job does not notice that its relay was killed."""
        for pid, channel in list(self._relays.items()):
            if (exit_code := _exit_code_of(pid)) is None:
                continue
            del self._relays[pid]
            if exit_code < 0:
                self._start_relay(channel)
            else:
                os.close(channel.our_end)

    def _start_watcher(self) -> None:
        def watch() -> int:
            os.nice(5)
            from triage.run.hang.watching import watch

            return watch(self._plan, supervisor)

        supervisor = os.getpid()
        self._watchers_started += 1
        self._watcher = fork_helper("watching the job", watch)

    def _heed_watcher(self, job: int) -> None:
        if self._watcher is None or (exit_code := _exit_code_of(self._watcher)) is None:
            return
        self._watcher = None
        if exit_code == HANG_IS_CONFIRMED:
            from triage.run.process.end_job import end_job

            self._was_ended_by_us = True
            end_job(job)
        elif self._watchers_started < _MOST_WATCHERS:
            self._start_watcher()
        else:
            say(f"the watcher has died {_MOST_WATCHERS} times, so the job goes on unwatched")

    def _drain_output(self) -> None:
        """Wait until the output is through, however slow its reader is.

        In a container or a job step, our exit kills the relays. But a daemon that the job has left
        may keep a channel open for ever, so that one's relay stays behind.
        """
        deadline = time.monotonic() + _WAIT_FOR_A_DAEMONS_OUTPUT_S
        while self._relays:
            is_left_to_daemons = all(channel.has_a_writer() for channel in self._relays.values())
            if is_left_to_daemons and time.monotonic() > deadline:
                return
            if signal.sigtimedwait(_ENDING, 0.01):
                return
            self._replace_dead_relays()

    def _give_last_verdict(self, end: JobEnd) -> None:
        """Let a helper give it, so that a signal or a hung out folder leaves the exit code."""
        while signal.sigtimedwait(_ENDING, 0):
            pass  # These came while the job still ran.
        helper = fork_helper("giving the verdict", partial(_conclude, self._plan, end))
        time_limit_s = _POST_MORTEM_TIME_LIMIT_S if end.has_failed else _CLEARING_UP_TIME_LIMIT_S
        deadline = time.monotonic() + time_limit_s
        while helper and _exit_code_of(helper) is None:
            got = signal.sigtimedwait(_ENDING, 0.02)
            # A scheduler may repeat its SIGTERM, and gives some time before it kills.
            if (got and got.si_signo != signal.SIGTERM) or time.monotonic() > deadline:
                _kill(helper)
                return


def _conclude(plan: Plan, end: JobEnd) -> int:
    may_have_an_alarm = any(plan.scratch.glob("*.alarm")) or plan.live_folder.exists()
    if end.has_failed or may_have_an_alarm or plan.peers.task_count > 1:
        from triage.run.failure.post_mortem import conclude

        conclude(plan, end)
    out_folder.remove_if_empty(plan)
    return 0


def _exit_code_of(child: int) -> int | None:
    pid, status = os.waitpid(child, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if pid else None


def _kill(helper: int | None) -> None:
    """Kill a helper and its own children. It may be stuck on a file server, so we do not wait."""
    if helper:
        os.kill(helper, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(helper, signal.SIGKILL)
