"""The issuer: rotate a CA, its bundles and its leaves, in an order that fails no admission.

`rotation`, `bundles` and `targets` decide, and are pure. `keeper` and `keepers` gather and apply.
"""
