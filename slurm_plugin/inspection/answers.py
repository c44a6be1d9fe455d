"""Carry each node's answer through srun's output.

srun mixes the nodes' output, and keeps only short lines whole. A site's hooks may print there too.
So an answer is packed into short lines, each of which names its node.
"""

import base64
import re
import zlib
from collections import defaultdict

from pydantic import BaseModel

from triage.model.fields import Line
from triage.model.rank_samples import NodeSamples

_LINE_LENGTH = 600
_MAX_BYTES = 64 << 20
_LINE = re.compile(r"nccl-triage-answer (\S+) (\S+)$", re.MULTILINE)


class Answer(BaseModel):
    samples: NodeSamples | None = None
    error: Line = ""


def pack(node: str, answer: Answer) -> list[str]:
    text = base64.b64encode(zlib.compress(answer.model_dump_json().encode())).decode()
    pieces = (text[start : start + _LINE_LENGTH] for start in range(0, len(text), _LINE_LENGTH))
    return [f"nccl-triage-answer {node} {piece}" for piece in pieces]


def unpack(output: str) -> dict[str, Answer]:
    pieces: dict[str, list[str]] = defaultdict(list)
    for node, piece in _LINE.findall(output):
        pieces[node].append(piece)
    return {node: _unpacked("".join(own)) for node, own in pieces.items()}


def _unpacked(text: str) -> Answer:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_BYTES)
        return Answer.model_validate_json(data)
    except (ValueError, zlib.error):
        return Answer(error="its answer was cut short, too large, or from another release")
