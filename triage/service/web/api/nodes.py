"""The routes that compute nodes call. A node's token lets it report only on itself.

Nodes of earlier releases call these too, so their paths and bodies must keep working.
"""

import io
from typing import Annotated, TypeVar

import zstandard
from fastapi import APIRouter, HTTPException, Path, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import BaseModel, ValidationError
from sqlalchemy.orm import Session

from triage.model.fields import first_problem
from triage.model.node_health import Duration, Heartbeat, KernelFaults
from triage.model.node_report import MAX_REPORT_BYTES, FaultAlert, NodeReport, VerdictStatus
from triage.model.scheduler import NodeName
from triage.model.snapshot import SnapshotReportOutline
from triage.model.verdict import Verdict
from triage.service.context import Context
from triage.service.credentials import Caller
from triage.service.incidents.batch_writer import Upload
from triage.service.incidents.intake import Intake
from triage.service.live.intake import SnapshotUpload
from triage.service.quarantine import apply_policy, entries, kernel_faults, policy_inputs
from triage.service.store.tables import AttemptRow, ReportRow
from triage.service.web.access import too_large
from triage.service.web.dependencies import ServiceContext, TokenHolder
from triage.service.web.direct_routes import DirectRoute, body_of, chunks_of, described, query_of
from triage.service.web.json_bodies import JsonRoute, invalid_body, load_body
from triage.util.atomic_write import atomic_write
from triage.util.errors import TriageError

Model = TypeVar("Model", bound=BaseModel)
ReportId = Annotated[str, Path(pattern=r"^[0-9a-f]{32}$")]
_NO_SUCH_REPORT = "this node has sent no such report"

router = APIRouter(prefix="/v1", route_class=JsonRoute)
join_router = APIRouter(prefix="/v1", route_class=JsonRoute)
# These two take bodies that are not JSON, so routes.py gives each a rule of its own.
report_router = APIRouter(prefix="/v1", route_class=DirectRoute)
bundle_router = APIRouter(prefix="/v1")


class Freshness(BaseModel):
    """What a node says of a report as it sends it. Only the node can tell these."""

    age_s: Duration | None = None  # How long ago the job ended.
    rebooted: bool = False


@report_router.post(
    "/reports",
    response_model=bool,
    openapi_extra=described("A NodeReport, as zstd of JSON", Freshness),
)
async def add_report(request: Request) -> None:
    """Store a node's report, and answer once it is on disk. Sending it again does no harm."""
    caller, context = request.state.caller, request.app.state.context
    body = await body_of(request)
    freshness = query_of(request, Freshness)

    # The batch writer calls this, so that waiting reports stay compressed in memory.
    def parse(compressed: bytes) -> NodeReport:
        report = _parse(compressed, NodeReport)
        _require_own_node(context, caller, report.node)
        return report

    upload = Upload(caller.cluster, body, parse, freshness.age_s, freshness.rebooted)
    await request.app.state.batch_writer.store(upload)


@report_router.post(
    "/snapshots", response_model=bool, openapi_extra=described("A SnapshotReport, as zstd of JSON")
)
async def add_snapshot(request: Request) -> None:
    """Store what a node sees of a running job. One that is late or repeated is ignored."""
    caller, context = request.state.caller, request.app.state.context
    body = await body_of(request)

    def parse(compressed: bytes) -> SnapshotReportOutline:
        report = _parse(compressed, SnapshotReportOutline)
        _require_own_node(context, caller, report.snapshot.node)
        return report

    try:
        await request.app.state.snapshot_writer.store(SnapshotUpload(caller.cluster, body, parse))
    except TriageError as error:
        raise HTTPException(409, str(error)) from error


@bundle_router.put("/reports/{report_id}/dumps", openapi_extra=described("A tar file"))
async def add_dumps(
    request: Request, report_id: ReportId, caller: TokenHolder, context: ServiceContext
) -> bool:
    """Store the raw dumps that belong to a report. The service never opens them."""
    await run_in_threadpool(_require_own_report, context, caller, report_id)
    # The body goes to the disk as it comes. A slow sender holds neither memory nor a thread.
    draft = atomic_write(context.bundle_path(report_id), durable=True)
    async with contextmanager_in_threadpool(draft) as file:
        async for chunk in chunks_of(request):
            await run_in_threadpool(file.write, chunk)
        if not file.tell():
            raise invalid_body("the body is empty")
        await run_in_threadpool(_count_bundle, context, caller, report_id, file.tell())
    return True


@router.post("/faults")
def add_fault(caller: TokenHolder, alert: FaultAlert, context: ServiceContext) -> bool:
    """Decide on a node's fatal fault, and answer whether its drain is still to be applied.

    The node holds its job, and asks again, until the answer is false.
    """
    _require_own_node(context, caller, alert.node)
    with context.database.transaction() as session:
        attempt = apply_policy.on_service_clock(context, alert.attempt)
        events = apply_policy.new_host_events(
            context, session, caller.cluster, alert.node, alert.host, attempt
        )
        faults = [event for event in events if event.kind == "fault"]
        if faults or kernel_faults.unadopted(session, caller.cluster, alert.node, alert.host):
            row = Intake(context, session).add_alert(caller.cluster, alert)
            kernel_faults.adopt(session, row, alert.node, alert.host)
            apply_policy.on_host_events(context, session, row, faults, alert.running)
        entry = entries.open_row(session, caller.cluster, alert.node)
        return entry is not None and entry.state == "draining"


@router.post("/kernel-faults")
def add_kernel_faults(caller: TokenHolder, found: KernelFaults, context: ServiceContext) -> bool:
    """Decide on the fatal faults that a node's agent found. Sending them again does no harm."""
    _require_own_node(context, caller, found.node)
    with context.database.transaction() as session:
        kernel_faults.decide(context, session, caller.cluster, found)
    return True


@router.post("/heartbeats")
async def add_heartbeat(caller: TokenHolder, beat: Heartbeat, context: ServiceContext) -> bool:
    """Note a node's own health."""
    _require_own_node(context, caller, beat.node)
    context.sightings.heartbeat(caller.cluster, beat)
    return True


@join_router.post("/join")
def join(caller: TokenHolder, node: NodeName, context: ServiceContext) -> str:
    """Trade a join token for the token of a node that the cluster's scheduler lists."""
    with context.database.reading() as session:
        is_listed = node.name in policy_inputs.partitions(session, caller.cluster)
    if not is_listed:
        raise HTTPException(409, f"the scheduler does not list a node {node.name}")
    return context.tokens.issue(Caller("node", caller.cluster, node.name))


@router.get("/reports/{report_id}/verdict")
def show_verdict(
    report_id: ReportId, caller: TokenHolder, context: ServiceContext
) -> VerdictStatus:
    """Tell a node what came of its report, so that it can put the verdict beside the job's log."""
    with context.database.reading() as session:
        attempt = _own_attempt(session, caller, report_id)
        if attempt is None:
            return VerdictStatus()
        if attempt.due_at is not None:
            return VerdictStatus(pending=True)
        if attempt.is_incident and attempt.verdict:
            verdict = Verdict.model_validate_json(attempt.verdict)
            return VerdictStatus(verdict=verdict, alias=attempt.alias)
        # Nothing shows a hang so far, but a node that has not reported may yet show one.
        waited_s = context.clock.now() - attempt.touched_at
        if waited_s > context.settings.service.report_deadline_s:
            return VerdictStatus()
        return VerdictStatus(pending=not Intake(context, session).all_nodes_reported(attempt))


@router.get("/node")
def who_am_i(caller: TokenHolder) -> str:
    """Answer with the name in the node's token. `slurm check` uses this."""
    return caller.name


def _parse(compressed: bytes, kind: type[Model]) -> Model:
    try:
        return kind.model_validate(load_body(_decompress(compressed)))
    except ValidationError as error:
        raise invalid_body(first_problem(error)) from error


def _decompress(compressed: bytes) -> bytes:
    """Decompress a report, and stop as soon as it passes the size limit."""
    text = b""
    chunk_size = 1 << 18  # Most reports fit in this, and a larger buffer takes time to allocate.
    try:
        with zstandard.ZstdDecompressor().stream_reader(io.BytesIO(compressed)) as reader:
            while chunk := reader.read(chunk_size):
                text += chunk
                chunk_size = 4 << 20
                if len(text) > MAX_REPORT_BYTES:
                    raise too_large(MAX_REPORT_BYTES)
    except zstandard.ZstdError as error:
        raise HTTPException(422, "a report must be JSON compressed with zstd") from error
    return text


def _require_own_report(context: Context, caller: Caller, report_id: str) -> None:
    with context.database.reading() as session:
        if _own_attempt(session, caller, report_id) is None:
            raise HTTPException(409, _NO_SUCH_REPORT)


def _count_bundle(context: Context, caller: Caller, report_id: str, size: int) -> None:
    """Add a report's raw dumps to the size of its attempt's evidence, unless they came before."""
    with context.database.transaction() as session:
        attempt = _own_attempt(session, caller, report_id)
        if attempt is None:  # The report was replaced or pruned during the upload.
            raise HTTPException(409, _NO_SUCH_REPORT)
        if not context.bundle_path(report_id).exists():
            attempt.evidence_bytes += size


def _own_attempt(session: Session, caller: Caller, report_id: str) -> AttemptRow | None:
    """Return the attempt that a report belongs to, if the caller sent that report."""
    report = session.get(ReportRow, report_id)
    if report is None or report.node != caller.name:
        return None
    attempt = session.get_one(AttemptRow, report.attempt_id)
    return attempt if attempt.cluster == caller.cluster else None


def _require_own_node(context: Context, caller: Caller, node: str) -> None:
    if node != caller.name:
        why = f"the token of {caller.name} cannot report on {node}"
        context.sightings.refusal(caller.cluster, node, why)
        raise HTTPException(403, why)
