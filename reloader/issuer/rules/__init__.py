"""The issuer's rules. All of them are pure: a rule takes a `Snapshot`, and returns a `Step`.

`issuer/plan.py` applies them, and shows their order. Read that first, and then:

- the two rules, `switch.py` and `drop.py`;
- the step of each kind of object, in `signer.py`, `bundle.py` and `target.py`;
- the cases with other goals or shorter waits, in `first_ca.py`, `hand_back/` and `distrust.py`;
- what happens when another writer disagrees, in `limiter.py` and `config_change.py`.
"""
