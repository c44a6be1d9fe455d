"""Read a `.stack` file, in which the capture module or the agent saved a rank's Python stacks."""

from pydantic import ValidationError

from triage.model.facts.dump import Frame
from triage.model.facts.stack import SUFFIX, RankStack, is_the_pulse
from triage.model.fields import first_problem
from triage.util.errors import TriageError
from triage.util.text import printable


def is_stack(name: str) -> bool:
    return name.removesuffix(".zst").endswith(SUFFIX)


def read_stack(data: bytes, source: str) -> RankStack:
    """Validate the file, and make its texts safe to show. Call this in the sandbox."""
    try:
        stack = RankStack.model_validate_json(data)
    except ValidationError as error:
        raise TriageError(f"it is not a captured stack ({first_problem(error)[:100]})") from error
    stack.source = source
    stack.host = printable(stack.host, 253)
    stack.pod = None  # The agent says which pod it came from, and not the job.
    main, *others = stack.threads
    others = [thread for thread in others if not is_the_pulse(thread)]
    stack.threads = [tuple(map(_printable_frame, thread)) for thread in [main, *others][:8]]
    stack.children = [tuple(map(_printable_frame, child)) for child in stack.children]
    return stack


def _printable_frame(frame: Frame) -> Frame:
    return Frame(printable(frame.function, 200), printable(frame.file[-300:]), frame.line)
