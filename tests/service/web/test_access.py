"""Credentials, limits and the database."""

import contextlib
import http.client
import json
import re
import sqlite3

import pytest
import zstandard
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.service.conftest import on_one_database
from tests.support.command import SAMPLES
from triage.node.spool import Spool
from triage.service.store.database import Database
from triage.service.store.tables import Base
from triage.service.web.access import FORM
from triage.settings.schema import ServiceSettings
from triage.util.errors import TriageError

ROUTES = {
    "n1": ["POST /v1/reports", "POST /v1/snapshots", "POST /v1/faults", "PUT /v1/reports/0/dumps"],
    "controller": ["POST /v1/attempts", "POST /v1/nodes", "GET /v1/actions", "POST /v1/outcomes"],
    "admin": [
        "GET /v1/incidents",
        "GET /v1/incidents/1",
        "GET /v1/incidents/1/dumps/n1",
        "GET /v1/incidents/1/evidence",
        "GET /v1/stalls",
        "GET /v1/stalls/1",
        "GET /v1/quarantines",
        "GET /v1/hosts",
        "GET /v1/standing",
        "POST /v1/orders",
        "POST /v1/pause",
        "POST /v1/replay",
    ],
}


@on_one_database
def test_each_route_opens_to_its_own_role_alone(site):
    (site.cluster.root / "forged.token").write_text(
        (site.cluster.root / "n1.token").read_text().replace("node:", "admin:")
    )
    for owner, routes in ROUTES.items():
        for route in routes:
            codes = {
                who: site.request(*route.split(), who).status_code
                for who in [None, "forged", *ROUTES]
            }
            assert codes.pop(owner) in (200, 404, 409, 422), route
            assert list(codes.values()) == [401, 401, 403, 403], route


@on_one_database
def test_every_route_of_the_api_refuses_a_caller_with_no_token(site):
    described = site.request("GET", "/openapi.json").json()["paths"]
    routes = [
        (method, re.sub(r"\{\w+\}", "1", path))
        for path, methods in described.items()
        for method in methods
        if path.startswith("/v1")
    ]
    assert len(routes) == 40
    assert {site.request(*route).status_code for route in routes} == {401}


def test_the_description_of_the_api_gives_each_bodys_type_and_each_routes_role(site):
    route = site.request("GET", "/openapi.json").json()["paths"]["/v1/faults"]["post"]
    schema = route["requestBody"]["content"]["application/json"]["schema"]
    assert schema == {"$ref": "#/components/schemas/FaultAlert"}
    assert route["security"] == [{"node": []}]


@on_one_database
@pytest.mark.parametrize("content_type", [None, "application/json", "text/plain", FORM])
def test_a_body_is_read_as_json_whatever_its_content_type_says(site, content_type):
    """Release 0.1's clients send no content type, and `curl --data` sends that of a form."""
    token = (site.cluster.root / "admin.token").read_text()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
    answer = site.request("POST", "/v1/pause", headers=headers, data=b'{"paused": true}')
    assert (answer.status_code, answer.json()["paused"]) == (200, True)


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        (b'{"paused": "perhaps"}', "paused: Input should be a valid boolean"),
        (b"{}", "paused: Field required"),
        (b'{"paused": tru', "Invalid JSON: "),
        (b'{"paused": true, "note": "\\ud800"}', "Invalid JSON: "),
        (b"", "Field required"),
    ],
)
def test_a_bad_body_is_refused_in_one_line_that_names_the_problem(site, body, detail):
    answer = site.request("POST", "/v1/pause", "admin", data=body)
    assert answer.status_code == 422 and answer.json()["detail"].startswith(detail)


def send_start_of_request(site, path, who, headers, body=b""):
    """Send a POST whose body never ends, and return the answer that comes nonetheless."""
    connection = http.client.HTTPConnection(site.url.removeprefix("http://"), timeout=60)
    connection.putrequest("POST", path)
    if who:
        token = (site.cluster.root / f"{who}.token").read_text()
        connection.putheader("Authorization", f"Bearer {token}")
    for name, value in headers.items():
        connection.putheader(name, value)
    with contextlib.closing(connection):
        connection.endheaders(body)
        answer = connection.getresponse()
        is_page = answer.headers.get_content_type() == "text/html"
        return answer.status, answer.read().decode() if is_page else json.load(answer)["detail"]


def test_a_caller_with_no_token_is_refused_before_its_body_is_read(site):
    answer = send_start_of_request(site, "/v1/nodes", None, {"Content-Length": "1000"})
    assert answer == (401, "a valid token is needed")


@on_one_database
def test_a_request_that_offers_http_2_is_served_with_its_body(site):
    token = (site.cluster.root / "admin.token").read_text()
    offer = {"Authorization": f"Bearer {token}", "Connection": "Upgrade", "Upgrade": "h2c"}
    site.settle()
    order = {"verb": "add", "hosts": ["n1"], "note": "a fan"}
    assert site.request("POST", "/v1/orders", headers=offer, json=order).ok
    assert list(site.states()) == ["n1"]


def send_too_much(site, path, who, limit_mib):
    """Return the answers to a body that declares too large a size, and to a chunked one."""
    size = (limit_mib << 20) + 1
    chunk = b"%x\r\n%s\r\n" % (size, b"a" * size)
    return [
        send_start_of_request(site, path, who, {"Content-Length": str(size)}),
        send_start_of_request(site, path, who, {"Transfer-Encoding": "chunked"}, chunk),
    ]


def test_a_body_is_refused_once_it_is_known_to_pass_the_limit(site):
    refusal = (413, "the body is over the limit of 32 MiB")
    assert send_too_much(site, "/v1/nodes", "controller", 32) == [refusal, refusal]


def test_a_form_past_the_limit_is_refused_with_a_page(site):
    for status, page in send_too_much(site, "/admin/sign-in", None, 1):
        assert status == 413
        assert "The body is over the limit of 1 MiB." in page


@on_one_database
def test_a_node_cannot_report_on_another(site):
    site.cluster.run_job("1", "job", SAMPLES / "gpu-off-the-bus")
    [report] = Spool(site.cluster.nodes["n4"].node.state_dir).waiting()
    assert site.request("POST", "/v1/reports", "n1", data=report.read_bytes()).status_code == 403
    assert site.quarantines() == []
    site.cluster.upload("n4")
    assert (
        site.request("PUT", f"/v1/reports/{report.stem}/dumps", "n1", data=b"x").status_code == 409
    )


def test_a_report_link_opens_its_own_incident_and_no_other(site):
    site.run("1", SAMPLES / "stuck-loader", name="<script>alert(1)</script>")
    site.run("2", SAMPLES / "extra-gather")
    path = site.incidents()[0].report_url.removeprefix(site.url)
    page = site.request("GET", path)
    assert (
        "Rank 2 on n3" in page.text and "&lt;script&gt;" in page.text and "<script" not in page.text
    )
    assert site.request("GET", path.replace("/1/", "/2/")).status_code == 404
    assert site.request("GET", "/report/1/é").status_code == 404
    assert site.request("GET", path.replace("/1/", "/2/") + "/dumps.tar").status_code == 404


@pytest.mark.parametrize(
    ("body", "code", "detail"),
    [
        (b"\x80\x02}.", 422, "zstd"),
        (zstandard.compress(b'{"format_version": 2}'), 422, "format_version"),
        (zstandard.compress(b"[" * 100_000), 422, "200 levels"),
        (zstandard.compress(bytes(200 << 20)), 413, "limit of 32 MiB"),
    ],
    ids=["pickle", "newer", "deep", "bomb"],
)
def test_a_bad_report_is_refused_with_the_reason(site, body, code, detail):
    answer = site.request("POST", "/v1/reports", "n1", data=body)
    assert answer.status_code == code and detail in answer.json()["detail"]


def test_the_migrations_build_exactly_the_tables_that_the_code_uses(tmp_path, database_url_file):
    (folder := tmp_path / "100% new").mkdir()
    settings = ServiceSettings(data_dir=folder, database_url_file=database_url_file)
    Database(settings)
    with Database(settings).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_of_a_newer_release_is_refused(tmp_path):
    Database(ServiceSettings(data_dir=tmp_path))
    with sqlite3.connect(tmp_path / "triage.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TriageError, match="newer nccl-triage"):
        Database(ServiceSettings(data_dir=tmp_path))
