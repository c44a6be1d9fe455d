"""Tell dumps, logs, kernel logs and host maps apart, among whatever else a folder holds."""

import re
from pathlib import PurePath
from typing import Literal

from triage.model.evidence import HOSTS_NAME, SAVED_FORMAT, SAVED_NAME
from triage.readers.dumps.file_names import readings
from triage.readers.files import json_logs
from triage.readers.files.safe_open import decompressed, open_plain
from triage.readers.folder import archive, kernel_logs
from triage.readers.job_files import Source
from triage.readers.stack import is_stack
from triage.util.encoding import decode_text
from triage.util.errors import TriageError

Kind = Literal[
    "archive",
    "dump",
    "hosts",
    "kernel_log",
    "log",
    "saved_evidence",  # From an incident's download.
    # These count as logs only if they prove to be ones.
    "json",
    "named_like_a_dump",
    "other_text",
    "unrelated",
]

_LOG = re.compile(r".*\.(?:log|out|err|[oe]\d+)(?:\.\w+){0,2}|std(?:out|err).*", re.IGNORECASE)
_LOG_WORD = re.compile(r"(?<![a-z])(?:log|std(?:out|err)|out(?:put)?|err)(?![a-z])", re.IGNORECASE)
_OUR_VERDICT = re.compile(r"nccl-triage-\d+(?:_\d+)?\.(?:txt|json)")
_DUMP_WORD = re.compile(r"trace|dump|rank", re.IGNORECASE)
_DUMP_FIELD = re.compile(r'"(?:pg_config|pg_status|record_id|comm_lib_version|nccl_version)"')
_ASCII_WORDS = re.compile(r"[ -~]{8}")
_PICKLE_START = b"\x80"
_SAVED_EVIDENCE_START = f'{{"format":"{SAVED_FORMAT}"'.encode()
_HEAD_BYTES = 8192


def kind_of(source: Source) -> Kind:
    """Class a file by its first bytes, and by its name where they do not decide it."""
    name = PurePath(source.name).name
    if name.startswith("._") or name.endswith(".pipe"):  # macOS's shadow files, and torch's FIFOs.
        return "unrelated"
    if _OUR_VERDICT.fullmatch(name):  # It lies beside the job's output, and quotes it.
        return "unrelated"
    if name.lower().endswith(archive.SUFFIXES):
        return "archive"
    if is_stack(name):
        return "dump"
    if name == HOSTS_NAME:
        return "hosts"
    if name == SAVED_NAME:
        return "saved_evidence"
    try:
        with open_plain(source.path) as file:
            head = decompressed(file).read(_HEAD_BYTES)
    except TriageError:
        # Its own reader will meet the same problem, and list it as a gap.
        return _kind_by_name(name) or ("dump" if readings(name) else "unrelated")
    return _kind_by_content(name, head)


def _kind_by_name(name: str, head: str = "") -> Kind | None:
    if kernel_logs.has_such_a_name(name, head) and not name.endswith((".py", ".sh", ".md", ".cu")):
        return "kernel_log"
    return "log" if _LOG.fullmatch(name) else None


def _kind_by_content(name: str, head: bytes) -> Kind:
    if head.startswith(_SAVED_EVIDENCE_START):  # It has been renamed, or decompressed.
        return "saved_evidence"
    has_rank_in_name = bool(readings(name))
    is_named_as_log = _LOG.fullmatch(name) is not None
    if head.startswith(_PICKLE_START) and not is_named_as_log:
        has_dump_fields = b"pg_config" in head or b"record_id" in head
        return "dump" if has_rank_in_name or has_dump_fields else "unrelated"
    text = decode_text(head)
    is_json = json_logs.begins_as_json(text)
    if is_json and _DUMP_FIELD.search(text) and not is_named_as_log:
        return "dump"
    # An array of 16-bit numbers, such as a data set's tokens, also decodes as UTF-16.
    is_binary = "\0" in text or (b"\0" in head and not _ASCII_WORDS.search(text))
    if not is_binary and kernel_logs.has_such_content(text):
        return "kernel_log"
    if (is_named_as_log or not is_binary) and (kind := _kind_by_name(name, text)):
        return kind
    if has_rank_in_name and _DUMP_WORD.search(name) and not name.lower().endswith(".txt"):
        if is_binary or not text:
            return "dump"  # It is a damaged one, which must become a gap.
        return "log" if _LOG_WORD.search(name) else "named_like_a_dump"
    is_a_loggers = is_json and json_logs.has_log_levels(text)
    if is_a_loggers or (is_json and json_logs.may_hold_a_log(text)):
        return "json"
    if is_json and name.lower().endswith((".json", ".jsonl")):
        return "named_like_a_dump" if has_rank_in_name and '"entries"' in text else "unrelated"
    return "unrelated" if is_binary or not text else "other_text"
