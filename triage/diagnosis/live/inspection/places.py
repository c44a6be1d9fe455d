"""Reduce a stack to a Place, and name a Place for people."""

import re

from triage.diagnosis.state import frames
from triage.diagnosis.wording.phrases import frame_name
from triage.model.facts.dump import Frame, Stack
from triage.model.rank_samples import Device, Place

# These calls have no Python frame, so only the text of the line shows them.
_WAIT_FOR_WORK = re.compile(r"(?<!\bos)\.(wait)\(")
_WAIT_FOR_GPU = re.compile(r"\.(item|tolist|cpu|numpy|cuda|to|synchronize)\(")


def place_of(stack: Stack, innermost_text: str, device: Device) -> Place:
    """`innermost_text` is the source of the innermost frame's line, or empty if that is unknown."""
    site = frames.call_site(stack)
    if frames.is_communicating(stack):
        return Place(site=site, kind="collective", call=frames.operation_name(stack))
    if frames.waits_for_data_loader(stack):
        return Place(site=site, kind="loader", call="DataLoader")
    if frames.may_be_communicating(stack):
        return Place(site=site, kind="device", call=frames.operation_name(stack) or "CUDA")
    code = "" if frames.is_blocked_in_library(stack) else innermost_text.partition("#")[0]
    if call := _WAIT_FOR_WORK.search(code):
        return Place(site=site, kind="collective", call=f".{call[1]}()")
    if device == "gpu" and (call := _WAIT_FOR_GPU.search(code)):
        return Place(site=site, kind="device", call=f".{call[1]}()")
    # Under a framework, the user's only line may be `trainer.fit()`.
    innermost = next(iter(frames.own_frames(stack)), None)
    call_name = innermost.function if innermost and innermost != site else ""
    return Place(site=site, kind="own", call=call_name)


def is_fetching(worker_stack: Stack) -> bool:
    """Return whether a DataLoader's worker is making a batch, and not waiting for an order."""
    is_worker = frames.has_frame(worker_stack, r"utils/data/_utils/worker\.py")
    return is_worker and bool(frames.own_frames(worker_stack))


def portable(place: Place) -> Place:
    """Drop the file's folder, since hosts may keep the same code in different places."""
    if place.site is None:
        return place
    return place.model_copy(update={"site": frames.portable((place.site,))[0]})


def name(place: Place, worker: Frame | None = None) -> str:
    """Return words such as `all_reduce at main (train.py:19)`."""
    line = frame_name(place.site) if place.site else ""
    if place.kind == "loader":
        whose = f", whose worker is in {frame_name(worker)}" if worker else ""
        return f"{line or 'a line'}, waiting for its DataLoader{whose}"
    return " at ".join(filter(None, (place.call, line))) or "a place with no line of the job's own"
