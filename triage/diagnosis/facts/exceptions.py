"""Class an exception by its text, and tell by its traceback whether the job caught it.

No other part of the diagnosis looks inside that text.
This is done here and not on the node, so that a report from any release is classed the same way.
"""

import re
from typing import Literal, NamedTuple

from triage.model.facts.dump import Stack
from triage.model.facts.log import LogLine

ExceptionClass = Literal[
    "own",  # A bug in the job, or bad input.
    "out_of_memory",
    "device",  # The GPU or its driver failed a call. A bad kernel and a bad GPU look alike.
    "storage",  # A file system failed in a way that no program brings about.
    "after_effect",  # It follows from a signal, or from another process's end.
]
# From the least to the most likely to have ended its process.
FATES = ("caught", "unknown", "uncaught")

# The first pattern that matches gives the class.
_CLASSES: list[tuple[ExceptionClass, str]] = [
    ("after_effect", r"killed by signal: (?:Terminated|Interrupt|Hangup)"),
    ("after_effect", r"^KeyboardInterrupt|\bSIG(?:TERM|INT)\b"),
    ("after_effect", r"\bSIGTERMException|\bSignalException: Process \d+ got signal"),
    ("after_effect", r"timeout caused pair closure"),  # Release 0.1 reports it as an exception.
    ("out_of_memory", r"out of memory|OutOfMemoryError|^MemoryError|STATUS_ALLOC_FAILED"),
    # The device only reports these. They are the job's own assertion, or its wrong set-up.
    ("own", r"device-side assert|invalid device (?:ordinal|function)|no kernel image"),
    ("own", r"STATUS_NOT_SUPPORTED"),
    ("device", r"(?i:\b(?:CUDA|cuDNN|cuBLAS|cuFFT|cuSOLVER|HIP)(?: driver| runtime)? error)"),
    ("device", r"\b(?:CU[A-Z]+|HIPBLAS|MIOPEN)_STATUS_|CUDA_ERROR_|cudaError[A-Z]|Error \[CUDA\]"),
    ("device", r"AcceleratorError|(?i:(?:CUDA|HIP) failure)|CUDA unknown error"),
    ("device", r"by GPU node|HSA_STATUS_ERROR|hipError[A-Z]|Error \[HIP\]|MIOpen Error"),
    ("device", r"miopenStatus|rocblas_status_"),
    # EIO, ENOTCONN, ESHUTDOWN, ESTALE and EREMOTEIO, as NFS, Lustre and FUSE report them.
    ("storage", r"Stale file handle|Input/output error|Remote I/O error"),
    ("storage", r"OSError: \[Errno 10[78]\].*: ['\"]/"),
]


class Raised(NamedTuple):
    """An exception that is no failure of communication."""

    line: LogLine
    kind: ExceptionClass
    stack: Stack

    @property
    def fate(self) -> Literal["caught", "unknown", "uncaught"]:
        """Whether the job caught the exception, as far as its traceback shows.

        torch's rank prefix marks an uncaught exception. Older releases print no prefix, so a
        traceback without one may be either.
        """
        was_passed_on_by_launcher = self.line.local_rank is not None
        if was_passed_on_by_launcher or not self.line.may_be_caught:
            return "uncaught"
        return "caught" if self.line.was_caught(self.stack) else "unknown"


def classify(text: str) -> ExceptionClass:
    return next((name for name, pattern in _CLASSES if re.search(pattern, text)), "own")


def type_name(text: str) -> str:
    """Return the exception's type, such as `KeyError`."""
    return text.partition(":")[0]
