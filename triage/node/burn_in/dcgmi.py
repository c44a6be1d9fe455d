"""Read what `dcgmi diag -j` has found, in DCGM 3 or 4.

It exits with 0 if tests were skipped, and with an error if they could not run. So each test's own
status is read.
"""

from collections.abc import Collection

from pydantic import AliasChoices, BaseModel, Field, JsonValue

from triage.model.actions.burn_in import BurnInOutcome
from triage.node.burn_in.tools import Finished

_A_TEST_FAILED = 226
_GPU_MUST_BE_ISOLATED = 205
_OF_THE_CONFIGURATION = 5  # An error's severity. It says nothing against the hardware.


class _Warning(BaseModel):
    warning: str = ""
    error_severity: int | None = None


class _Result(BaseModel):
    status: str
    gpu: JsonValue = Field(None, validation_alias=AliasChoices("entity_id", "gpu_id", "gpu_ids"))
    warnings: list[_Warning] | str = []  # Before DCGM 3.2, they are one text.

    @property
    def texts(self) -> list[str]:
        if isinstance(self.warnings, str):
            return [self.warnings]
        return [each.warning for each in self.warnings]

    @property
    def is_of_the_configuration(self) -> bool:
        if isinstance(self.warnings, str):
            return False
        return {each.error_severity for each in self.warnings} == {_OF_THE_CONFIGURATION}


class _Test(BaseModel):
    name: str
    results: list[_Result] = []
    test_summary: _Result | None = None


class _Category(BaseModel):
    tests: list[_Test] = []


class _Diagnostic(BaseModel):
    test_categories: list[_Category] = []
    runtime_error: str = ""


class _Printed(BaseModel):
    diagnostic: _Diagnostic = Field(
        validation_alias=AliasChoices("DCGM Diagnostic", "DCGM GPU Diagnostic")
    )


def command(level: int) -> list[str]:
    return ["dcgmi", "diag", "-r", str(level), "-j"]


def read(finished: Finished, may_skip: Collection[str]) -> tuple[BurnInOutcome, str]:
    """`may_skip` names the tests that this site's GPUs are known not to support."""
    diagnostic = _parse(finished)
    results = [
        (test.name, result)
        for category in diagnostic.test_categories
        for test in category.tests
        for result in [*test.results, test.test_summary]
        if result
    ]
    failures = [(name, result) for name, result in results if result.status == "Fail"]
    if of_hardware := _of_the_hardware(failures):
        return "failed", _describe(*of_hardware[0])
    has_unread_failure = finished.exit_code == _A_TEST_FAILED and not failures
    if finished.exit_code == _GPU_MUST_BE_ISOLATED or has_unread_failure:
        return "failed", f"it exited with {finished.exit_code}, which means that a test failed"
    skippable = {name.lower() for name in may_skip}
    for name, result in failures + results:
        may_be_skipped = result.status in ("Skip", "Not Run") and name.lower() in skippable
        if result.status != "Pass" and not may_be_skipped:
            return "could_not_test", _describe(name, result)
    if finished.exit_code or diagnostic.runtime_error:
        why = diagnostic.runtime_error or finished.last_line
        return "could_not_test", f"it exited with {finished.exit_code}: {why}"
    if passed := {name for name, result in results if result.status == "Pass"}:
        return "passed", f"{len(passed)} of its tests passed"
    return "could_not_test", "it reported no test that ran"


def _of_the_hardware(failures: list[tuple[str, _Result]]) -> list[tuple[str, _Result]]:
    """A test's summary repeats its GPUs' status without their warnings, so those decide."""
    explained = {name for name, result in failures if result.warnings}
    telling = [
        (name, result)
        for name, result in failures
        if result.gpu is not None or result.warnings or name not in explained
    ]
    return [(name, result) for name, result in telling if not result.is_of_the_configuration]


def _parse(finished: Finished) -> _Diagnostic:
    """dcgmi may print a line of its own before the JSON."""
    _, brace, rest = finished.printed.partition("{")
    try:
        return _Printed.model_validate_json(brace + rest).diagnostic
    except ValueError:
        return _Diagnostic()


def _describe(name: str, result: _Result) -> str:
    where = "" if result.gpu is None else f" on GPU {result.gpu}"
    return ": ".join([f"{name}{where} has the status {result.status}", *result.texts[:1]])
