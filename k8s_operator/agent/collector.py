"""Turn the folders that reporting.py has set aside into reports in the spool.

The agent runs this as `python -m k8s_operator.agent.collector`. It is a process of its own because
the readers fork, and so that gathering evidence never waits for them.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from k8s_operator import names
from k8s_operator.agent.container_run import LOG
from triage.model.facts.gap import Gap
from triage.model.facts.log import LogLine
from triage.model.facts.scheduler import SchedulerEvent, SchedulerFacts
from triage.model.node_report import JobFacts
from triage.node.checks.run import WITH_EVERY_JOB
from triage.node.collect.collector import FolderReader, collect_ended
from triage.node.job_folder import JobRecord
from triage.node.spool import Spool
from triage.readers.job_files import JobFileReader, Source
from triage.settings.schema import Settings, load

NOBODY = 65534  # The user that reads the pods' files.


class Part(BaseModel):
    """One container run of a report. Its files are in the subfolder named for its index."""

    pod: str
    container: str
    runs_ranks: bool
    out_of_memory: bool
    problems: dict[str, str]
    had_dump_folder: bool = False
    is_launcher: bool = False


class Parts(BaseModel):
    """The content of parts.json. A folder can outlive an upgrade, so no field can be renamed."""

    format_version: Literal[1] = 1
    cancelled: bool
    nodes: dict[str, str]  # Each pod's node.
    parts: list[Part]


def read(folder: Path, record: JobRecord, reader: JobFileReader) -> tuple[JobFacts, list[Source]]:
    """Read the runs' dumps and logs, and note on each fact which pod it came from."""
    listed = _parts(folder)
    dumps = []
    logs = []
    part_of: dict[str, Part] = {}  # By each file's name in the report.
    for index, part in enumerate(listed.parts):
        for path in sorted((folder / str(index)).iterdir()):
            if path.name == LOG:
                source = Source(path, f"{part.pod}/{part.container}", start=1)
                logs.append(source)
            else:
                source = Source(path, f"{part.pod}/{path.name}")
                dumps.append(source)
            part_of[source.name] = part
    facts = reader.job_facts(dumps, logs, record.kernel)
    facts.logs_read = len(listed.parts)  # A log with no line worth keeping was read too.
    for dump in facts.dumps:
        dump.pod = part_of[dump.source].pod
        dump.series = dump.series.partition("/")[2]  # Without the pod, all pods share one series.
    for stack in facts.stacks:
        stack.pod = part_of[stack.source].pod
    facts.lines = [
        _placed(line, part_of.get(line.file), record.job.node, listed.nodes) for line in facts.lines
    ]
    for part in listed.parts:
        for name, why in part.problems.items():
            facts.gaps.append(Gap(what=f"{part.pod}/{name}", why=why))
    facts.had_dump_folder = all(part.had_dump_folder for part in listed.parts if part.runs_ranks)
    return facts, dumps


def scheduler_facts(folder: Path, record: JobRecord) -> SchedulerFacts:
    """Return what Kubernetes says of how this node's runs ended."""
    listed = _parts(folder)
    events = []
    for part in listed.parts:
        if part.out_of_memory:
            text = f"{part.pod}/{part.container} was OOMKilled"
            events.append(
                SchedulerEvent(
                    kind="out_of_memory", text=text, source=names.SCHEDULER, host=record.job.node
                )
            )
    if listed.cancelled:
        text = "the job's pods were deleted or evicted"
        events.append(SchedulerEvent(kind="cancelled", text=text, source=names.SCHEDULER))
    return SchedulerFacts(events=events)


def _parts(folder: Path) -> Parts:
    return Parts.model_validate_json((folder / "parts.json").read_bytes())


def _placed(line: LogLine, part: Part | None, node: str, nodes: dict[str, str]) -> LogLine:
    """Give a log line its pod and its node.

    Within a pod the host name is the pod's own. Which node that is on comes from Kubernetes, and
    never from the job's text.
    """
    if part is None:
        return line
    if part.runs_ranks and not part.is_launcher:
        return replace(line, host=node, pod=part.pod)
    pod = (line.host or "").partition(".")[0]  # A launcher's log holds other pods' lines.
    return replace(line, host=nodes.get(pod), pod=pod if pod in nodes else None)


def collect(settings: Settings) -> None:
    spool = Spool(settings.node.state_dir)
    # The other checks need nvidia-smi, or would look at the agent's own /dev/shm.
    reader = FolderReader(read, scheduler_facts)
    collect_ended(settings.node, spool, settings.known_issues_dir, reader, WITH_EVERY_JOB)


if __name__ == "__main__":
    collect(load())
