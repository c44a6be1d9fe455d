"""`slurm check`: test the whole path from this host, and say how to mend what fails.

Each test below returns a sentence if it passes, and raises TriageError or OSError if it fails.
"""

import contextlib
import os
import pwd
import re
from collections.abc import Callable, Iterator
from functools import partial

import tenacity

from slurm_plugin import failover
from slurm_plugin.install import head, hook_scripts, roles, units
from slurm_plugin.install.file_changes import is_open_to_others
from slurm_plugin.install.hook_scripts import HOOKS
from slurm_plugin.install.slurm_conf import PLUGIN, SlurmConf, require_open
from slurm_plugin.install.watching_check import watching_checks
from slurm_plugin.local_jobs import SlurmJobs
from slurm_plugin.scontrol import Scontrol, scontrol
from triage.client import Client
from triage.controller.loop import NODE_POLL_RETRY_S
from triage.model.facts.host import Check
from triage.model.node_health import NodeCoverage
from triage.node.connection import connect
from triage.node.host import kmsg
from triage.reports.coverage import coverage_checks
from triage.settings.schema import Settings, read_token
from triage.util.errors import TriageError

_INSTALL = "Run `nccl-triage slurm install`, and do as it says."
_START = (
    "Start it with `systemctl start nccl-triage`, read `journalctl -u nccl-triage`, "
    "and check `url` and the firewall."
)


def run_checks(settings: Settings) -> Iterator[Check]:
    try:
        conf = SlurmConf()
    except TriageError as error:
        yield Check("slurm", "fail", str(error), "Run this where scontrol works.")
        return
    yield from _hook_checks(settings, conf)
    is_node = settings.node.token_file.exists() or settings.node.join_token_file.exists()
    is_head = settings.controller.token_file.exists() or units.SERVICE.path.exists()
    if not (is_node or is_head):
        yield Check("credentials", "fail", "this host has no token, or you are not root", _INSTALL)
    if is_node:
        yield from _node_checks(settings)
    if is_node and settings.watch_jobs:
        yield from watching_checks(settings, conf)
    if roles.is_head_by_mistake(settings, conf):
        yield Check("role", "fail", "an earlier install made this compute node a head", _INSTALL)
    elif is_head:
        yield from _head_checks(settings, conf)


def _hook_checks(settings: Settings, conf: SlurmConf) -> Iterator[Check]:
    for hook in HOOKS:
        yield _run_test(hook, _INSTALL, partial(_hook, hook, conf, settings))
    if conf.plugin_precedes_pyxis:
        problem = (
            "Pyxis runs after our plugin, so an image's PYTHONPATH hides capture and the pulse"
        )
        fix = f"Move our line to the end of {conf.plugstack_to_edit}."
        yield Check("plugin order", "warn", problem, fix)


def _node_checks(settings: Settings) -> Iterator[Check]:
    fix = (
        f"If the token is refused, delete {settings.node.token_file}, and install this node again "
        "with a new one. Otherwise check `url`, the firewall, and that the service runs."
    )
    yield _run_test("node token", fix, partial(_node_token, settings))
    fix = "Set node.kernel_log to /dev/kmsg, or to a file that only the kernel's lines reach."
    yield _run_test("kernel log", fix, partial(_kernel_log, settings))


def _head_checks(settings: Settings, conf: SlurmConf) -> Iterator[Check]:
    """Check a host that runs the service, a controller, or both."""
    has_controller = settings.controller.token_file.exists()
    is_admin = units.SERVICE.path.exists() or not units.CONTROLLER.path.exists()
    service = _run_test("service", _START, partial(_service, settings, is_admin))
    yield service
    if has_controller:
        yield from _slurmctld_checks(settings, conf)
    if is_open_to_others(head.proxy_file()):
        yield Check("proxy", "fail", f"other users can open {head.proxy_file()}", _INSTALL)
    if service.status != "pass":
        return
    if has_controller:
        fix = "Start it with `systemctl start nccl-triage-controller`, and read its journal."
        yield _run_test("controller", fix, partial(_controller, settings))
    if is_admin:
        yield from _coverage_checks(settings)
        yield _slack_check(settings)


def _slurmctld_checks(settings: Settings, conf: SlurmConf) -> Iterator[Check]:
    is_backup = bool(conf.config.controller_index())
    if not is_backup and not os.path.exists(settings.controller.state_dir / "running"):
        fix = "Run any job. If this stays, restart slurmctld: reconfiguring is not enough."
        yield Check("slurmctld", "warn", "it has not run our hooks yet", fix)
    if len(conf.config.controllers) > 1:
        fix = "See A backup controller in docs/slurm-sites.md."
        yield _run_test("failover", fix, partial(_failover, conf))
    fix = f"Let {conf.slurm_user} run scontrol on this host; check munge."
    yield _run_test("right to drain", fix, partial(_right_to_drain, conf))


def _coverage_checks(settings: Settings) -> Iterator[Check]:
    """Check that the cluster's nodes report. The service may serve other clusters too."""
    try:
        nodes = Client(settings, "admin").get("/coverage", list[NodeCoverage])
        if settings.controller.token_file.exists():
            token = read_token(settings.controller.token_file, "controller.token_file")
            nodes = [node for node in nodes if token.startswith(f"controller:{node.cluster}:")]
    except TriageError as error:
        yield Check("nodes", "fail", str(error), "Restart the service, if it was upgraded.")
    else:
        yield from coverage_checks(nodes)


def _slack_check(settings: Settings) -> Check:
    fix = (
        "See Slack in docs/settings.md, and restart the service after a change. "
        f"If this host needs a proxy, set HTTPS_PROXY in {head.proxy_file()}."
    )
    slack = _run_test("slack", fix, partial(_slack, settings))
    slack_is_set_up = settings.slack.token_file or settings.slack.webhook_file
    if slack.status == "fail" and not slack_is_set_up:
        return slack._replace(status="warn")
    return slack


def _run_test(name: str, fix: str, test: Callable[[], str]) -> Check:
    try:
        return Check(name, "pass", test())
    except (TriageError, OSError) as error:
        return Check(name, "fail", str(error), fix)


def _hook(hook: str, conf: SlurmConf, settings: Settings) -> str:
    """Test that Slurm runs this hook of ours, and that its script is up to date."""
    placement = conf.placement(hook)
    if hook == "TaskProlog" and conf.has_pyxis and placement.is_set:
        raise TriageError("with Pyxis it runs in the container, and fails jobs; take ours out")
    if hook == "TaskProlog" and conf.needs_plugin:
        if PLUGIN not in conf.plugins:
            raise TriageError(f"{PLUGIN} stands in for it, and is not in {conf.plugstack_to_edit}")
        if not (conf.hooks / PLUGIN).exists():
            raise TriageError(f"{PLUGIN} stands in for it, and is not built on this host")
        return f"{PLUGIN} stands in for it"
    if hook == "TaskProlog" and not placement.is_set:
        conf.require_plugstack()  # Never ask for a TaskProlog where there may be Pyxis.
    if not placement.is_set:
        raise TriageError(f"slurm.conf lacks {hook}={placement.value}")
    for path in (placement.entry, placement.ours):
        require_open(path.parent)
        if not path.is_file() or path.stat().st_mode & 0o005 != 0o005:
            raise TriageError(f"{path} is missing, or not for all users to run")
    if placement.ours.read_text() != hook_scripts.script(hook, settings):
        raise TriageError(f"{placement.ours} is from other settings or another release")
    return str(placement.value)


def _node_token(settings: Settings) -> str:
    """Test that the service accepts the node's token, and that it is for this node.

    A node that has yet to join does so here, which shows why it could not.
    """
    joins_as = "" if settings.node.token_file.exists() else SlurmJobs(settings).node_name()
    name = connect(settings, joins_as).get("/node", str)
    if not re.search(r"^ +State=", scontrol("show", "node", name), re.MULTILINE):
        raise TriageError(f"the token is for {name}, which Slurm does not know")
    here = scontrol("show", "aliases").split()
    if here and name not in here:
        raise TriageError(f"the token is for {name}, and this is {here[0]}")
    return f"{settings.url} knows this node as {name}"


def _kernel_log(settings: Settings) -> str:
    kmsg.end_of_log(settings.node.kernel_log)
    return f"{settings.node.kernel_log} can be read"


def _service(settings: Settings, is_admin: bool) -> str:
    if not is_admin:
        Client(settings, "controller").get("/silence", float)
        return f"{settings.url} answers, and takes this controller's token"
    status = Client(settings, "admin").get("/standing", dict[str, object])
    return f"{settings.url} answers, in mode {status['mode']}"


def _failover(conf: SlurmConf) -> str:
    """Test that each slurmctld runs, and that this host can tell which is in control."""
    if down := conf.config.down_controllers:
        raise TriageError(f"slurmctld is down on {', '.join(down)}; it cannot start without hooks")
    with _acting_as(conf.slurm_user):
        index = failover.index_in_control(conf.config)
    in_control = dict(enumerate(conf.config.controllers)).get(index)
    if in_control is None:
        raise TriageError("Slurm's heartbeat file names none of its controllers")
    return f"slurmctld on {in_control} is in control, so the controller there acts"


@contextlib.contextmanager
def _acting_as(user: str) -> Iterator[None]:
    """Read files as the controller does. A file server may give root no rights at all."""
    before = os.geteuid()
    if before == 0:
        os.seteuid(pwd.getpwnam(user).pw_uid)
    try:
        yield
    finally:
        os.seteuid(before)


def _right_to_drain(conf: SlurmConf) -> str:
    """Test that the controller's user may drain.

    Setting a node's weight to what it already is takes the same right, and changes nothing.
    """
    name = Scontrol().nodes()[0].name
    weight = re.search(r"\bWeight=(\d+)", scontrol("show", "node", name))
    user = conf.slurm_user if os.geteuid() == 0 else None
    scontrol("update", f"NodeName={name}", f"Weight={weight[1] if weight else 1}", user=user)
    return f"{user or 'this user'} may update nodes"


def _controller(settings: Settings) -> str:
    # A controller that stands by tells the service nothing, so ask systemd too.
    if units.CONTROLLER.path.exists() and not units.is_active(units.CONTROLLER):
        raise TriageError("it is not running on this host")
    return _last_heard(settings)


@tenacity.retry(
    stop=tenacity.stop_after_delay(2 * NODE_POLL_RETRY_S), wait=tenacity.wait_fixed(1), reraise=True
)
def _last_heard(settings: Settings) -> str:
    """Test that the service has lately heard from the controller.

    A failure is tried again, since a controller needs some seconds to reach a restarted service.
    """
    silent_s = Client(settings, "controller").get("/silence", float)
    if silent_s > 2 * settings.controller.node_poll_s + 2:
        raise TriageError("the service has not heard from it lately")
    return f"the service heard from it {silent_s:.0f} s ago"


def _slack(settings: Settings) -> str:
    return Client(settings, "admin").post("/slack-test", {}, str)
