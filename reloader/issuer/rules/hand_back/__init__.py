"""A hand-back returns a definition's objects to their earlier manager, by the same two rules as a rotation.

1. The signer notes that it has begun (`signer.py`).
2. Each target's goal becomes the leaf in its backup (`goals.py`). If that leaf has run out, its CA signs a
   *last leaf*, for a year. A target with no usable backup is left such a leaf from a CA of ours.
3. The goals' CAs join the trust stores, the targets switch, and our CAs are dropped. Each object is then left
   as near as can be to how it was found (`restore.py`).
4. The signer notes that it is done, and gets back whatever it held before.
"""
