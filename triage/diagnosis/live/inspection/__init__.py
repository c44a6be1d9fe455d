"""Say what a few seconds of samples show of a running job. conclude.py is the entry point."""
