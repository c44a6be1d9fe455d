"""However much of a body is wrong, the service describes only a few of its errors."""

import asyncio
import gc
import json
import random
import tracemalloc
import typing

import pytest
import zstandard
from pydantic import TypeAdapter, ValidationError

from tests.service.conftest import on_one_database
from tests.simulator import Fault, Layout, SimulatedJob
from triage.model import parsing
from triage.model.facts import dump, entries
from triage.model.fields import FewUnknownFields
from triage.model.node_report import NodeReport
from triage.model.snapshot import SnapshotReport
from triage.readers.dumps.reader import digest
from triage.service.incidents.batch_writer import BatchWriter, Upload
from triage.service.web.api import nodes
from triage.service.web.routes import RULES

ATTEMPT = {"job_id": "1", "restart": 0, "user": "u", "started_at": 1, "ended_at": 2}
UNKNOWN_FIELDS = {f"field{number}": 0 for number in range(1000)}


def report(**job):
    return json.dumps({"node": "n1", "attempt": ATTEMPT, "job": job, "host": {}}).encode()


def unbounded_parts(schema):
    """Yield each part of a pydantic schema that can give an error for every item of its input."""
    if isinstance(schema, list):
        for part in schema:
            yield from unbounded_parts(part)
    if not isinstance(schema, dict):
        return
    kind = schema.get("type")
    is_collection = kind in ("list", "dict", "set", "frozenset") or "variadic_item_index" in schema
    if is_collection and not schema.get("fail_fast") and schema.get("max_length", 101) > 100:
        yield schema
    if kind in ("named-tuple", "arguments"):
        yield schema
    is_closed = kind == "model" and schema["cls"].model_config.get("extra") == "forbid"
    if is_closed and not issubclass(schema["cls"], FewUnknownFields):
        yield schema["cls"]
    yield from unbounded_parts(list(schema.values()))


def test_no_body_of_any_route_can_have_an_error_for_each_of_its_items():
    bodies = [
        typing.get_type_hints(route.endpoint, include_extras=True)[parameter.name]
        for rule in RULES
        if rule.role
        for route in rule.router.routes
        for parameter in route.dependant.body_params
    ]
    assert len(bodies) >= 10
    adapters = [TypeAdapter(body) for body in (*bodies, NodeReport, SnapshotReport)]
    adapters += [dump._CALLS, dump._STACKS, entries._HISTORY]  # These parse strings within a dump.
    assert list(unbounded_parts([adapter.core_schema for adapter in adapters])) == []


@pytest.mark.parametrize(
    ("job", "error_count"),
    [
        ({"lines": [{}] * 1000}, 3),
        ({"lines": [{"kind": "timeout", "text": "", "file": "", "work": UNKNOWN_FIELDS}]}, 1),
        ({"issues": [UNKNOWN_FIELDS]}, 36),
    ],
)
def test_a_report_with_a_thousand_mistakes_gives_a_few_errors(job, error_count):
    with pytest.raises(ValidationError) as refusal:
        NodeReport.model_validate(parsing.load_json(report(**job)))
    assert refusal.value.error_count() == error_count


@on_one_database
def test_a_body_with_too_many_values_is_not_parsed(site):
    zeros = b"[%s0]" % (b"0," * parsing.MAX_JSON_VALUES)
    answers = [
        site.request("POST", "/v1/nodes", "controller", data=zeros),
        site.request("POST", "/v1/reports", "n1", data=zstandard.compress(zeros)),
    ]
    refusal = (413, "the JSON is over the limit of 4,194,304 values")
    assert [(answer.status_code, answer.json()["detail"]) for answer in answers] == [refusal] * 2


@on_one_database
def test_refused_reports_that_came_together_are_not_all_held_in_memory(site):
    text = report(lines=[{"text": "x" * 1_000_000}])
    upload = Upload("c", zstandard.compress(text), lambda b: nodes._parse(b, NodeReport), 0, False)

    async def send_together():
        writer = BatchWriter(site.context)
        sendings = [writer.store(upload) for _ in range(100)]
        return await asyncio.gather(*sendings, return_exceptions=True)

    tracemalloc.start()
    try:
        refusals = asyncio.run(send_together())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert {refusal.detail for refusal in refusals} == {"job.lines.0.kind: Field required"}
    assert peak < 20 * len(text)


@on_one_database
def test_a_refused_report_is_freed_without_the_garbage_collector(site):
    body = random.Random(0).randbytes(2_000_000)
    assert site.request("POST", "/v1/reports", "n1", data=body).status_code == 422
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(20):
            assert site.request("POST", "/v1/reports", "n1", data=body).status_code == 422
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 5 * len(body)


def test_arrays_and_objects_have_a_lower_limit():
    with pytest.raises(ValueError, match="over the limit of 1,048,576 arrays and objects"):
        parsing.load_json(b"[%s0]" % (b"{}," * parsing.MAX_JSON_CONTAINERS))


@pytest.mark.parametrize("field", ["calls", "stacks", "entries"])
def test_a_dumps_packed_fields_cannot_be_sent_as_plain_lists(field):
    sent = json.loads(
        digest(SimulatedJob(Layout(), Fault("stall", 0)).dump(0), "").model_dump_json()
    )
    with pytest.raises(ValidationError, match="damaged"):
        dump.RankDump.model_validate(sent | {field: [[0] * 11]})


def test_commas_within_a_string_are_not_counted_as_values():
    content = ['"' + "," * parsing.MAX_JSON_VALUES]
    assert parsing.load_json(json.dumps(content).encode()) == content
