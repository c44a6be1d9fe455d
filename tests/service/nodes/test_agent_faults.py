"""The agent's watch on the kernel log, against the real service and a simulated scheduler."""

import errno
import os
import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest

from triage.model.node_health import RunningJob
from triage.node import job_folder
from triage.node.agent import cursor
from triage.node.agent.faults import FaultWatch
from triage.node.collect.collector import collect_ended
from triage.node.host import kmsg
from triage.node.spool import Spool
from triage.util.errors import TriageError


@pytest.fixture
def database_url_file():
    """SQLite alone. test_kernel_faults.py puts the agent's faults through PostgreSQL too."""


def xid(number, detail="pid=7, trouble"):
    return f"NVRM: Xid (PCI:0000:1b:00): {number}, {detail}"


class Node:
    """n1, whose kernel log is a file. It stands in for the agent's LocalJobs too."""

    def __init__(self, site, monkeypatch):
        self.site, self.settings = site, site.cluster.nodes["n1"]
        self.log, self.jobs, self.boot, self.uptime_s = self.settings.node.kernel_log, [], "a", 200
        monkeypatch.setattr(kmsg, "boot_id", lambda: self.boot)
        site.settle()

    def node_name(self):
        return "n1"

    def started_before(self, _):
        return self.jobs

    def start_agent(self):
        self.watch = FaultWatch(self.settings, self)
        self.step()

    def step(self):
        self.watch.step()
        self.site.settle()

    def write(self, *messages):
        for message in messages:
            self.uptime_s += 1
            with open(self.log, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
                log.write(f"[{self.uptime_s}.000000] {message}\n")

    def reboot(self):
        self.boot += "a"

    def faults(self):
        return [event.code for event in reversed(self.site.history("n1").signs)]

    def entry(self):
        [entry] = self.site.quarantines()
        return entry.state, entry.reason, entry.note


class DeviceNode(Node):
    """n1 with a stand-in for /dev/kmsg: each opening gives the whole ring, a record at a time."""

    def __init__(self, site, monkeypatch):
        super().__init__(site, monkeypatch)
        node = replace(self.settings.node, kernel_log=Path(os.devnull))
        self.settings = self.settings.model_copy(update={"node": node})
        self.ring, self.writers = [], []
        monkeypatch.setattr(kmsg, "open_device", self._open)

    def _open(self, _):
        reader, writer = socket.socketpair(type=socket.SOCK_DGRAM)
        reader.setblocking(False)
        self.writers.append(writer)
        for record in self.ring:
            writer.send(record)
        return reader.detach()

    def write(self, *messages, priority=4):
        for message in messages:
            uptime_us = int(time.monotonic() * 1e6)
            self.ring.append(f"{priority},{len(self.ring)},{uptime_us},-;{message}\n".encode())
            if self.writers:
                self.writers[-1].send(self.ring[-1])

    def reboot(self):
        super().reboot()
        self.ring, self.writers = [], []


@pytest.fixture(params=[Node, DeviceNode])
def node(request, site, monkeypatch):
    return request.param(site, monkeypatch)


@pytest.fixture
def file_node(site, monkeypatch):
    node = Node(site, monkeypatch)
    node.write(xid(48))
    node.start_agent()
    return node


DRAINED = ("drained", "Xid 79 in the kernel log", "")


def test_only_a_fatal_fault_after_the_first_start_drains(node):
    node.write(xid(48))
    node.start_agent()
    node.write(xid(13), xid(31), "usb 1-1: new device")
    node.step()
    assert node.site.quarantines() == []
    node.write(xid(79))
    node.step()
    assert (node.entry(), node.faults()) == (DRAINED, ["Xid 79"])
    assert node.site.scheduler.reasons == {"n1": "nccl-triage: Xid 79 in the kernel log"}


@pytest.mark.parametrize(
    ("jobs", "reason"), [(["7"], "Xid 79 during job 7"), (["7", "8"], "Xid 79 in the kernel log")]
)
def test_a_job_is_named_only_if_it_is_alone_on_the_node(node, jobs, reason):
    node.start_agent()
    node.jobs = [RunningJob(job_id=job, user="researcher") for job in jobs]
    node.write(xid(79))
    node.step()
    assert node.entry() == ("drained", reason, "")


def test_a_restart_misses_nothing_and_repeats_nothing(node):
    node.start_agent()
    node.write(xid(48))
    node.step()
    node.site.order("release", "n1")
    node.write(xid(79))
    node.start_agent()
    node.start_agent()
    assert node.faults() == ["Xid 48", "Xid 79"]


def test_a_full_disk_delays_no_fault_and_a_restart_then_drains_nothing_again(node, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    node.start_agent()
    monkeypatch.setattr(cursor, "save", refuse)
    node.write(xid(79))
    node.step()
    assert node.entry() == DRAINED
    node.site.order("release", "n1")
    node.start_agent()
    assert (node.site.quarantines(), node.faults()) == ([], ["Xid 79"])


def test_a_fault_that_could_not_be_sent_before_a_reboot_is_only_proposed(node):
    node.start_agent()
    token = node.settings.node.token_file
    token.rename(f"{token}.away")
    node.write(xid(79))
    with pytest.raises(TriageError):
        node.step()
    Path(f"{token}.away").rename(token)
    node.reboot()
    node.start_agent()
    assert node.entry() == ("proposed", "Xid 79 in the kernel log", "the host has rebooted since")


def test_a_fault_during_a_boot_drains_though_the_agent_starts_later(node):
    node.write("an earlier line", "and another")
    node.start_agent()
    node.reboot()
    node.write("Linux version 6.8.0", xid(79))
    node.start_agent()
    assert node.entry() == DRAINED


def test_a_files_unread_fault_from_before_a_reboot_is_only_proposed(file_node):
    file_node.write(xid(79), "Linux version 6.8.0")
    file_node.reboot()
    file_node.start_agent()
    assert file_node.entry()[::2] == ("proposed", "the host has rebooted since")


def test_a_flood_of_an_earlier_boots_faults_does_not_hide_this_boots(file_node):
    file_node.write(*(xid(119, f"pid={pid}") for pid in range(100)))
    file_node.reboot()
    file_node.write("Linux version 6.8.0", xid(79))
    file_node.start_agent()
    assert file_node.entry() == DRAINED


def test_a_fault_from_the_hours_that_the_agent_was_down_is_only_proposed(file_node, later):
    file_node.write(xid(79))
    later(2 * 3600, everywhere=True)
    os.utime(file_node.log, (time.time(), time.time()))
    file_node.start_agent()
    note = "it may be 2.0 hours old"
    assert file_node.entry()[::2] == ("proposed", note)


def test_a_line_that_cites_an_earlier_readings_xid_is_no_fault_of_its_own(node):
    node.write(xid(79))
    node.start_agent()
    node.write(xid(45, "pid=7, Ch 00000010 caused by previous Xid 79"))
    node.step()
    assert node.faults() == []
    node.reboot()
    node.write("Linux version 6.8.0", xid(45, "pid=8, Ch 00000010 caused by previous Xid 79"))
    node.start_agent()
    assert node.faults() == ["Xid 79"]


def test_what_a_user_writes_to_the_device_is_no_fault(site, monkeypatch):
    node = DeviceNode(site, monkeypatch)
    node.start_agent()
    node.write(xid(79), priority=12)
    node.write(xid(48))
    node.step()
    assert node.faults() == ["Xid 48"]


def rename(log):
    log.rename(f"{log}.1")


def copy_and_truncate(log):
    shutil.copy(log, f"{log}.1")
    os.truncate(log, 0)


def save_as_an_editor_does(log):
    os.replace(shutil.copy(log, f"{log}.swp"), log)


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, save_as_an_editor_does])
@pytest.mark.parametrize("agent_is_down", [False, True])
def test_a_rotated_file_loses_no_fault_and_revives_none(file_node, rotate, agent_is_down):
    rotate(file_node.log)
    file_node.write(xid(79))
    file_node.start_agent() if agent_is_down else file_node.step()
    assert file_node.faults() == ["Xid 79"]


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_the_last_lines_of_a_rotated_file_are_read(file_node, rotate):
    file_node.write(xid(79))
    rotate(file_node.log)
    file_node.write("a first line")
    file_node.step()
    assert file_node.faults() == ["Xid 79"]


def test_a_file_whose_first_lines_an_admin_has_deleted_revives_no_fault(file_node):
    file_node.write(xid(119))
    file_node.step()
    file_node.log.write_text(file_node.log.read_text().partition("\n")[2])
    file_node.write(xid(79))
    file_node.step()
    assert file_node.faults() == ["Xid 119", "Xid 79"]


def test_half_a_line_waits_for_its_end(file_node):
    for half in (xid(79)[:-16], f"{xid(79)[-16:]}\n"):
        assert file_node.faults() == []
        with open(file_node.log, "a") as log:
            log.write(half)
        file_node.step()
    assert [event.text for event in file_node.site.history("n1").signs] == [xid(79)]


def test_lines_from_while_any_user_could_write_to_the_file_never_count(file_node):
    file_node.log.chmod(0o666)
    file_node.write(xid(79))
    with pytest.raises(OSError, match="any user can write"):
        file_node.step()
    file_node.log.chmod(0o600)
    file_node.step()
    file_node.write(xid(119))
    file_node.step()
    assert file_node.faults() == ["Xid 119"]


def test_a_damaged_cursor_is_a_first_start(file_node):
    (file_node.settings.node.state_dir / cursor.FILE_NAME).write_text('{"source": ')
    file_node.start_agent()
    file_node.write(xid(79))
    file_node.step()
    assert file_node.faults() == ["Xid 79"]


def test_a_job_that_reports_the_agents_fault_again_drains_nothing_after_a_release(file_node):
    node, site = file_node.settings.node, file_node.site
    job = job_folder.JobIdentity("n1", "7", 0, "researcher", os.getuid(), os.getgid())
    job_folder.begin(node, job)
    file_node.write(xid(79))
    file_node.step()
    site.order("release", "n1")
    job_folder.end(node, job)
    collect_ended(node, Spool(node.state_dir))
    site.cluster.upload()
    site.settle()
    assert site.quarantines() == []
    assert [(event.code, event.job_id) for event in site.history("n1").signs] == [("Xid 79", "7")]


def test_a_gpu_that_logs_faults_without_end_does_not_fill_the_database(file_node, later):
    def count():
        database = file_node.site.context.database
        with database.engine.connect() as connection:
            return connection.exec_driver_sql("SELECT count(*) FROM signs").scalar()

    for reading in range(3):
        file_node.write(*(xid(79, f"pid={reading}{pid}") for pid in range(150)))
        file_node.step()
    assert count() == 100
    later(61)
    file_node.write(xid(79, "pid=a"), xid(79, "pid=b"))
    file_node.step()
    assert count() == 101
