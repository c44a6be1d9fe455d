"""Follow the jobs that still run, from the snapshots that their nodes send.

intake.py stores the snapshots, and judging.py has each world judged. An alarm is a stall, whose
changes of state are in stalls.py. confirming.py says when its job may be acted on. endings.py
hands a stall over to the incident of its job.
"""
