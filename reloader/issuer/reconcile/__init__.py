"""Gather the facts for each object, and write what was decided."""
