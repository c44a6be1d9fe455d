"""Look at a running job from outside: its pulses, its processes and their stacks.

`run` and the agent both use the Watcher in watcher.py, as the job's user. `inspect` uses its parts.
"""
