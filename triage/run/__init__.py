"""`nccl-triage run`: run a job and watch it, with no service and no admin.

    process/   Starts the job, and passes its output, its signals and its exit code on.
    hang/      Watches the job while it runs, and tells its owner when it hangs.
    failure/   Gives the last verdict, once the job has ended.

Start at process/supervisor.py. It leaves all else to forked helpers, so that none of it can take
the job down. The modules beside these folders are what the helpers share.
"""
