"""What each object needs next. All of it is pure: a rule takes a snapshot, and returns a `Step`.

Each target has a goal, which is a leaf from one CA (`goals.py`). Every change of CA takes the same order:

1. The goal's CA joins each trust store that we write (`bundle.py`, `leaves.py`).
2. **Switch.** A leaf that works is replaced once every store that trusts it has held that CA for the settle
   time (`switch.py`).
3. **Drop.** A CA leaves a store once it has expired, is distrusted, or is seen to be unused (`drop.py`).

A rotation, a takeover, a lost signer, a distrust and a hand-back differ only in their goals.

`signer.py`, `bundle.py` and `target.py` plan one object each. `limiter.py` then slows a write that another
writer keeps undoing.
"""
