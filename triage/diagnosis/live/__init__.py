"""Judge a job that still runs, from its watchers' snapshots. judge.py is the entry point."""
