"""Gather what the job has left once it has ended, and give the last verdict."""
