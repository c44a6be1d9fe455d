"""Look back over the stored incidents: search them, and sum up what they cost.

index.py records each incident as it is analysed, and restarts.py adds what its restart cost. All
the other modules only read.
"""
