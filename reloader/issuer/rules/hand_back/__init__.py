"""The takeover in reverse. `signer.py` has its phases, and `objects.py` what each asks of the rest."""
