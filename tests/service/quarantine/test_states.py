"""The table of transitions is whole, is the only writer of the state, and is what the docs draw."""

import ast
import re
from typing import get_args

import pytest

from tests.support.command import REPOSITORY
from triage.model.admin_api import QuarantineState
from triage.service import actions
from triage.service.quarantine import states
from triage.service.quarantine.states import TRANSITIONS, IllegalTransition, new_row, transition
from triage.service.store.database import Database
from triage.settings.schema import ServiceSettings


@pytest.fixture
def session(tmp_path):
    with Database(ServiceSettings(data_dir=tmp_path)).transaction() as session:
        yield session


def reachable_from(start):
    found = {start}
    while more := {to for (state, _), to in TRANSITIONS.items() if state in found} - found:
        found |= more
    return found


def test_every_state_can_be_reached_and_leads_to_released_which_is_final():
    assert reachable_from(new_row("default", "n1", 0).state) == set(get_args(QuarantineState))
    assert all("released" in reachable_from(state) for state in states.OPEN)
    assert reachable_from("released") == {"released"}


def test_an_admin_can_close_an_entry_in_every_open_state():
    assert {state for state, trigger in TRANSITIONS if trigger == "close"} == set(states.OPEN)


def test_a_transition_dates_the_entry_and_clears_what_the_last_state_left(session):
    row = new_row("default", "n1", 100)
    session.add(row)
    session.flush()
    row.note = "will retry"
    row.not_before = 500
    transition(session, row, "drain", 200)
    assert (row.state, row.changed_at, row.note, row.not_before) == ("draining", 200, "", 0)


def test_each_drain_and_release_is_one_action_which_ends_as_the_entry_moves_on(session):
    row = new_row("default", "n1", 100)
    session.add(row)
    session.flush()
    for trigger in ("drain", "call_off", "drain", "drain_done", "close"):
        transition(session, row, trigger, 200)
    assert [(action.key, action.target, action.state) for action in actions.find(session)] == [
        ("drain 1 of entry 1", "n1", "left_alone"),
        ("drain 2 of entry 1", "n1", "done"),
        ("release 1 of entry 1", "n1", "waiting"),
    ]


def test_a_transition_that_is_not_in_the_table_changes_nothing():
    row = new_row("default", "n1", 100)
    with pytest.raises(IllegalTransition, match="proposed cannot take the trigger release_done"):
        transition(None, row, "release_done", 200, "a note")
    assert (row.state, row.changed_at, row.note) == ("proposed", 100, None)


def writes_a_state(node):
    if isinstance(node, ast.Attribute):
        return node.attr == "state" and isinstance(node.ctx, ast.Store)
    if isinstance(node, ast.Call):
        function = ast.unparse(node.func)
        sets_state = any(keyword.arg == "state" for keyword in node.keywords)
        return function == "QuarantineRow" or (function.endswith(".values") and sets_state)
    return False


def test_no_other_module_of_the_service_writes_the_state():
    service = REPOSITORY / "triage/service"
    writers = {
        str(path.relative_to(service))
        for path in service.rglob("*.py")
        if any(map(writes_a_state, ast.walk(ast.parse(path.read_text()))))
    }
    # A stall and an action have states of their own.
    assert writers == {"quarantine/states.py", "live/stalls.py", "actions.py"}


def test_the_diagram_in_the_docs_has_exactly_the_tables_arrows():
    page = (REPOSITORY / "docs/quarantine.md").read_text()
    drawn = set(re.findall(r"^ +(\w+) --> (\w+):", page, re.MULTILINE))
    assert drawn == {(state, to) for (state, _), to in TRANSITIONS.items() if state != to}
