"""Read a Flight Recorder dump of any torch release into a RankDump.

reader.py calls the steps in order: decode, trim, operations, groups and calls. For a large
pickle, skim does the first two at once, and more quickly.
"""
