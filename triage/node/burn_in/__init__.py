"""`nccl-triage burn-in`: test this host's GPUs under load. run.py lists the tests.

Only a test that ran and found the host sound is a pass. Each reader here says what else its tool
reports with an exit code of 0.
"""
