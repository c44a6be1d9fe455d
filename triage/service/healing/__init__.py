"""Requeue, hold or cancel the jobs whose owners allow it. triage/policy/healing.py has the rules.

stalled_jobs.py and ended_jobs.py decide on an action. progress.py then follows that action, as the
controller asks whether it may begin and says what came of it.
"""
