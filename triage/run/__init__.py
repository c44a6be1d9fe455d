"""`nccl-triage run`: run a job and watch it, with no service and no admin.

supervisor.py starts the job and passes its signals and its exit code on. All else is done by forked
helpers, so that none of it can take the job down: copying its output, watching it, and giving the
verdict once it has failed.
"""
