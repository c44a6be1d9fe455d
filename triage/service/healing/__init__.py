"""Requeue, hold or cancel the jobs whose owners allow it. triage/policy/healing.py has the rules.

deciding.py adds an action for a confirmed stall, a click or a job that has died. progress.py then
follows that action, as the controller asks whether it may begin and says what came of it.
"""
