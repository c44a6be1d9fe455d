"""The agent's watch over running jobs, which is the same on every scheduler.

The agent is root and has threads, so it reads nothing of a job itself. supervisor.py starts a
watcher process for each job that needs one, and watcher_process.py is the agent's end of that.
watcher_main.py is what the process runs, as the job's user. sender.py posts its snapshots.
"""
