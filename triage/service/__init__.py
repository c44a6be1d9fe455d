"""The service: it stores node reports, analyses them, keeps the quarantine list and notifies.

app.py puts it together. Imports run web -> incidents -> live and quarantine -> notify -> context ->
store. The service has no scheduler rights. It only lists actions, which triage/controller carries
out.
"""
