"""What each object needs next. `signer.py`, `bundle.py` and `target.py` each list their checks in order.

All of it is pure: a rule takes a snapshot and the time, and returns a `Step`.
"""
