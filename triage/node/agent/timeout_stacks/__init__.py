"""Take a job's stacks from outside when it shows a timeout, so that the verdict names the line.

Nothing is loaded into the job for this. It all runs in the job's watcher process, as its user.
signs.py notices a timeout, in a dump or through log_follower.py, and stack_files.py writes the
stacks where the collector will find them. docs/nodes.md says what is missed.
"""
