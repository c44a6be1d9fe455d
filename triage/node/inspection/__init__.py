"""Sample a running job's ranks on this node, for `inspect` and `slurm inspect`.

It only reads. It never pauses or signals a process of the job, and leaves a watcher's files alone.
"""
