"""Keep the quarantine list. states.py has its states and transitions.

Three parties change the list: the policy (apply_policy.py), an admin (admin_commands.py), and the
scheduler, as its controller reports it (reconcile.py). A burn-in that passes may also release its
host (burn_ins.py).
"""
