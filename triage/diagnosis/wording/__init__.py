"""Step 4: turn the findings into sentences, advice and views. Nothing reads a sentence back.

verdict.py puts the Verdict together. describe.py finds the words for each kind of finding.
views/ makes the tables and diagrams of a report.
"""
