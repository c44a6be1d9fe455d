"""Reading a copy of slurm.conf, and placing our hooks beside the site's."""

import socket

import pytest

from slurm_plugin.install import advice
from slurm_plugin.install.roles import Roles
from slurm_plugin.install.slurm_conf import SlurmConf
from slurm_plugin.slurm_config import SlurmConfig
from triage.util.errors import TriageError


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Reads a slurm.conf with these lines, in which HOOKS stands for the folder of our hooks."""
    monkeypatch.setenv("NCCL_TRIAGE_CONFIG", str(tmp_path / "config.toml"))

    def read(*lines):
        text = "\n".join(["SlurmctldHost=ctl", *lines]).replace("HOOKS", str(tmp_path / "hooks"))
        (tmp_path / "slurm.conf").write_text(text)
        return SlurmConf(tmp_path / "slurm.conf")

    return read


def lines_to_add(conf, hook):
    steps = advice.next_steps(Roles(node=True), conf, {hook: conf.placement(hook)}, conf.hooks)
    return [step.replace(str(conf.hooks), "HOOKS") for step in steps if step[0] != "#"]


def test_a_copy_is_read_as_slurm_reads_it(site, tmp_path):
    (tmp_path / "hooks.big.conf").write_text('epilog = "/site/second one"\n')
    config = site(
        "ClusterName=Big slurmuser=slurm # Prolog=/commented",
        "SlurmctldHost=ctl2(10.0.0.2)",
        "Epilog=\\\n/site/first",
        "Include hooks.%c.conf",
    ).config
    assert config.all("Epilog") == ["/site/first", "/site/second one"]
    assert (config.get("SlurmUser"), config.all("Prolog")) == ("slurm", [])
    assert config.controllers == ["ctl", "ctl2"]


@pytest.mark.parametrize(
    ("line", "refusal"),
    [("include absent.conf", "cannot read .*absent.conf"), ("include slurm.conf", "8 files deep")],
)
def test_a_copy_that_may_hide_a_hook_of_the_sites_is_refused(site, line, refusal):
    with pytest.raises(TriageError, match=refusal):
        site(line)


@pytest.mark.parametrize(
    ("lines", "to_add"),
    [
        ([], ["Epilog=HOOKS/epilog"]),
        (["Epilog=/site/a", "Epilog=/site/b"], ["Epilog=HOOKS/epilog-then/site/a"]),
        (["Epilog=/site/a", "Epilog=HOOKS/epilog"], []),
        (["Epilog=sent.sh"], ["Epilog=HOOKS/epilog", "Epilog=sent.sh"]),
        (["Epilog=HOOKS/epilog", "Epilog=sent.sh"], []),
    ],
)
def test_our_hook_runs_once_and_the_sites_own_still_run(site, lines, to_add):
    assert lines_to_add(site(*lines), "Epilog") == to_add


def test_a_sent_hook_is_refused_on_a_slurm_that_takes_only_one_line(site):
    conf = site("Epilog=sent.sh", "SLURM_VERSION=23.11.10")
    with pytest.raises(TriageError, match=r"beside Epilog=sent\.sh; make it a plain absolute path"):
        conf.placement("Epilog")


@pytest.mark.parametrize(
    ("lines", "needs_plugin"),
    [
        ([], False),
        (["TaskProlog=/site/task"], False),
        (["TaskProlog=sent.sh"], True),
        (["EpilogSlurmctld=HOOKS/epilog_slurmctld"], True),
        (["EpilogSlurmctld=HOOKS/epilog_slurmctld", "TaskProlog=HOOKS/task_prolog"], False),
    ],
)
def test_a_copy_with_no_plugstack_still_tells_whether_to_build_the_plugin(
    site, lines, needs_plugin
):
    assert site(*lines).needs_plugin == needs_plugin


def test_pyxis_is_found_through_an_include_and_our_task_prolog_is_then_advised_out(site, tmp_path):
    (tmp_path / "plugstack.conf").write_text("optional /x/nccl_triage.so\ninclude *.plugin\n")
    (tmp_path / "a.plugin").write_text("required /usr/local/lib/slurm/spank_pyxis.so\n")
    conf = site("TaskProlog=HOOKS/task_prolog")
    assert list(advice.next_steps(Roles(node=True), conf, {}, tmp_path)) == [
        f"# Move our line below Pyxis's, to the end of {tmp_path}/plugstack.conf.",
        "# This host has Pyxis, where our TaskProlog fails jobs. Take it out of slurm.conf.",
    ]


@pytest.mark.parametrize(
    ("host", "index"), [("ctl.example.org", 0), ("b", 1), ("c", 1), ("ctl2", None)]
)
def test_a_host_finds_its_place_among_the_controllers(monkeypatch, host, index):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    config = SlurmConfig([("SlurmctldHost", "ctl"), ("SlurmctldHost", "b.example.org,c(10.0.0.2)")])
    assert config.controller_index() == index
