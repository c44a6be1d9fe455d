"""Make a verdict's details, which the reports draw as tables and diagrams.

details.py puts them together from the other modules here.
"""
