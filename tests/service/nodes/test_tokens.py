"""Issuing, listing, expiring and revoking tokens, and joining with one."""

import json
import os
from dataclasses import replace

import pytest

from tests.service.conftest import on_one_database
from tests.support.command import refusal, triage
from triage.node.connection import connect
from triage.service.credentials import Caller, Credentials
from triage.service.tokens import TokenRegister
from triage.util.errors import TriageError


@pytest.fixture
def token(site, tmp_path, database_url_file):
    """Run `nccl-triage token` on the service's data."""
    lines = ["[service]", f'data_dir = "{tmp_path}/service"']
    if database_url_file:
        lines.append(f'database_url_file = "{database_url_file}"')
    (tmp_path / "config.toml").write_text("\n".join(lines))

    def run(*arguments):
        done = triage("--config", tmp_path / "config.toml", "token", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout) if "--json" in arguments else done.stdout.strip()

    return run


def answer(site, text, path="/v1/standing"):
    response = site.request("GET", path, headers={"Authorization": f"Bearer {text}"})
    return "accepted" if response.ok else response.json()["detail"]


def test_a_token_is_listed_revoked_and_replaced(site, token):
    first = token("admin", "alice")
    assert (answer(site, first), token("admin", "alice")) == ("accepted", first)
    [listed] = token("list", "--json")
    assert (listed["role"], listed["name"], listed["status"]) == ("admin", "alice", "valid")
    assert first.rpartition(":")[2] not in json.dumps(listed)

    assert [t["status"] for t in token("revoke", listed["id"], "--json")] == ["revoked"]
    second = token("admin", "alice")
    assert [answer(site, first), answer(site, second)] == ["this token is revoked", "accepted"]
    assert site.request("GET", "/v1/standing", "admin").ok


@on_one_database
def test_a_token_of_the_first_release_works_is_listed_once_used_and_can_be_revoked(site, token):
    used, unused = ((site.cluster.root / f"{n}.token").read_text() for n in ("n1", "n2"))
    assert used.count(":") == 3 and answer(site, used, "/v1/node") == "accepted"
    site.context.sightings.store()
    [listed] = token("list", "--json")
    assert (listed["name"], listed["issued_at"], bool(listed["last_used_at"])) == ("n1", None, True)
    token("revoke", "node", "n1", "--cluster", "simulated")
    token("revoke", unused)
    assert {answer(site, text, "/v1/node") for text in (used, unused)} == {"this token is revoked"}


def test_a_token_expires_and_its_expiry_cannot_be_changed(site, token, later):
    text = token("admin", "alice", "--expires-in", "2h")
    later(7100)
    assert answer(site, text) == "accepted"
    later(7300)
    assert answer(site, text) == "this token has expired"
    assert [listed.status for listed in site.context.tokens.listing()] == ["expired"]
    role, cluster, name, expiry, signature = text.split(":")
    for middle in ([], [f"{expiry}0"], ["."]):
        forged = ":".join([role, cluster, name, *middle, signature])
        assert answer(site, forged) == "a valid token is needed"


def test_a_revoked_token_is_not_issued_again_after_the_secret_was_replaced(site):
    caller, service = Caller("admin", "default", "alice"), site.context.settings.service
    site.context.tokens.issue(caller)
    (service.data_dir / "secret").unlink()
    register = TokenRegister(Credentials(service), site.context.database, site.clock)
    register.revoke(register.issue(caller))
    register.refresh()
    assert register.check(register.issue(caller)).caller == caller


def test_revoking_an_admins_token_signs_that_admin_out(site):
    text = site.context.tokens.issue(Caller("admin", "default", "alice"))

    def sign_in():
        return site.request("POST", "/admin/sign-in", data={"token": text}, allow_redirects=False)

    cookies = sign_in().cookies
    assert site.request("GET", "/admin", cookies=cookies).status_code == 200
    site.context.tokens.revoke(text)
    site.context.tokens.refresh()
    assert site.request("GET", "/admin", cookies=cookies).status_code == 401
    assert sign_in().status_code == 401


def test_a_node_trades_a_join_token_for_its_own_and_can_do_nothing_else_with_it(site, tmp_path):
    site.settle()
    join = site.context.tokens.issue(Caller("join", "simulated", "image"))
    (tmp_path / "join").write_text(join)
    settings = site.cluster.nodes["n1"]
    node = replace(settings.node, token_file=tmp_path / "new", join_token_file=tmp_path / "join")
    settings = settings.model_copy(update={"node": node})
    with pytest.raises(TriageError, match="n9 could not join: the scheduler does not list a node"):
        connect(settings, "n9")
    assert connect(settings, "n1").get("/node", str) == "n1"
    assert node.token_file.stat().st_mode & 0o777 == 0o600
    assert answer(site, join, "/v1/node") == "this needs a token for the role node, not join"

    site.context.tokens.revoke_all_of(Caller("node", "simulated", "n1"))
    site.context.tokens.refresh()
    with pytest.raises(TriageError, match="revoked"):
        connect(settings, "n1").get("/node", str)


@pytest.fixture
def secret_alone(tmp_path):
    (tmp_path / "secret").write_text("0123456789abcdef")
    service = {"SECRET_FILE": tmp_path / "secret", "DATA_DIR": tmp_path / "absent"}
    return os.environ | {f"NCCL_TRIAGE_SERVICE__{name}": str(v) for name, v in service.items()}


def test_the_secret_alone_signs_what_the_first_release_did(secret_alone):
    released = "node:c:n1:311a360c4395798fbcfc9401a26960053c7662ba\n"
    for order in (["--cluster", "c", "node", "n1"], ["node", "n1", "--cluster", "c"]):
        done = triage("token", *order, env=secret_alone)
        assert (done.returncode, done.stdout) == (0, released)
        assert done.stderr.startswith("The token will be listed once it is used")
    assert "absent" in refusal("token", "admin", "--expires-in", "1d", env=secret_alone)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["admin", "--expires-in", "soon"], "a number and a unit"),
        (["admin", "--expires-in", "0d"], "a number and a unit"),
        (["revoke", "0123456789abcdef"], "no such token"),
        (["revoke", "nod", "n1"], "a name can follow only a role"),
        (["revoke", "node"], "needs its name"),
    ],
)
def test_a_slip_is_refused_with_its_cause(tmp_path, arguments, why):
    env = os.environ | {"NCCL_TRIAGE_SERVICE__DATA_DIR": str(tmp_path)}
    assert why in refusal("token", *arguments, env=env)
